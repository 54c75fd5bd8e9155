"""The main path in Firefox. Playwright drives only a build of its own, so this goes through Selenium."""

import os

import onnx
import pytest
from graphs import ops
from lab import KERNEL_IS_READY, VAE, find_program, write_notebook
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait


class Firefox:
    def __init__(self, driver):
        self.driver = driver
        self.until = WebDriverWait(driver, 120, ignored_exceptions=[StaleElementReferenceException]).until

    def shows(self, selector, words=""):
        def find(driver):
            parts = driver.find_elements(By.CSS_SELECTOR, f".nv-inspector {selector}")
            return next((part for part in parts if part.is_displayed() and words in part.text), None)

        return self.until(find, f"{selector} never showed {words!r}")

    def press(self, words):
        self.shows("button", words).click()

    def type(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()


@pytest.fixture
def firefox(skip_outside_ci):
    program = find_program("firefox-esr", "firefox")
    geckodriver = find_program(os.environ.get("GECKODRIVER", ""), "geckodriver")
    if not program or not geckodriver:
        skip_outside_ci("Firefox or geckodriver was not found. Install both; GECKODRIVER may give the second's path.")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(geckodriver)) as driver:
        driver.set_window_size(1366, 860)
        yield Firefox(driver)


def test_the_main_path(firefox, server, lab_folder):
    write_notebook(lab_folder / "firefox.ipynb", VAE)
    firefox.driver.get(f"{server[0]}/lab/workspaces/firefox/tree/firefox.ipynb?token={server[1]}")
    firefox.until(lambda driver: driver.execute_script(f"return {KERNEL_IS_READY}"))
    firefox.driver.execute_script("jupyterapp.commands.execute('notebook:run-all-cells')")
    firefox.shows(".nv-viewport", "InstanceNormalization")
    firefox.shows(".nv-forms", "✓ same")

    firefox.shows(".nv-heading button", "Accept").click()
    firefox.type("fa", "r", "xdd", "u", "w")
    firefox.shows(".nv-tally", "2 accepted · 0 rejected")
    assert firefox.shows(".nv-top").rect["width"] > 1300
    firefox.press("Step by step")
    firefox.press("Variance")
    firefox.shows(".nv-page", "σ²")
    firefox.press("Netron")
    firefox.shows(".nv-netron", "nodes selected")
    firefox.press("Results")
    firefox.press("Compare model")
    firefox.shows(".nv-results", "Same outputs")
    firefox.press("Save")
    firefox.shows(".nv-dialog")
    firefox.type(Keys.ENTER)
    firefox.shows(".nv-notice:not(.nv-unsaved)", "Saved")
    saved = ops(onnx.load(lab_folder / "vae.folded.onnx"))
    assert (saved.count("GroupNormalization"), saved.count("BatchNormalization")) == (1, 1)
    assert len(firefox.driver.find_elements(By.CSS_SELECTOR, ".jp-CodeCell")) == 1
    firefox.driver.execute_script("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
