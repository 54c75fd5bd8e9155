import pytest
from lab import CHROMIUM_FLAGS, Notebook, Window, find_chromium, serve
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser(skip_outside_ci):
    if (chromium := find_chromium()) is None:
        skip_outside_ci("Chromium was not found. Install it, or set CHROMIUM to its path.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="session")
def lab_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="session")
def server(lab_folder):
    with serve(lab_folder) as address_and_token:
        yield address_and_token


@pytest.fixture(scope="module")
def window(browser, server):
    return Window(browser, server)


@pytest.fixture
def notebook(window, server, lab_folder):
    """Whatever a test does, the page must raise no error, open no alert and contact no other host."""
    notebook = Notebook(window, lab_folder)
    yield notebook
    errors, requests = list(window.errors), list(window.requests)
    window.tidy()
    assert errors == []
    assert [url for url in requests if not url.startswith((server[0], "blob:", "data:", "about:"))] == []
