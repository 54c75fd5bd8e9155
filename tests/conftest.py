import itertools
import os
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

from normviz.families.norms.forms import hazards
from normviz.families.registry import FAMILIES
from normviz.measure.comparing import each_provider
from normviz.measure.timing.speed import Timing
from normviz.targets import TARGETS

pytest.register_assert_rewrite("graphs")

# Every measurement and every kernel is a new process, in which NumPy's idle threads would spin on the other cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Seeded and quick. HYPOTHESIS_PROFILE=long searches at random, and much further.
settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_itemcollected(item):
    is_in_browser = item.path.parent.name == "browser"
    if is_in_browser or is_hypothesis_test(getattr(item, "obj", None)):
        item.add_marker("slow")
    if is_in_browser:
        item.add_marker("any_stack")


@pytest.fixture(scope="session")
def skip_outside_ci():
    """A missing tool skips a test on a laptop, but must not make CI pass."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def python_in(skip_outside_ci):
    """The Python that an environment variable names, which has another ONNX Runtime."""
    return lambda variable: os.environ.get(variable) or skip_outside_ci(f"{variable} names no Python")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _with_the_usual_targets_and_families():
    usual = [(registry, dict(registry)) for registry in (TARGETS, FAMILIES)]
    yield
    for registry, entries in usual:
        registry.clear()
        registry.update(entries)


@pytest.fixture(autouse=True)
def _folding_for_a_recent_runtime(request, monkeypatch):
    """So that a LayerNorm takes the same form on every stack, except in the tests of that very choice."""
    if request.path.name != "test_hazards.py":
        monkeypatch.setattr(hazards, "has_one_pass_layer_norm", lambda: False)


@pytest.fixture
def timed_as(monkeypatch):
    """Have the forms that are timed from now on take these multiples of the chain's time, in turn."""

    def replace_timing(*ratios):
        timings = (Timing(1, ratio, ratio, 0.99 * ratio, 1.01 * ratio, 8) for ratio in itertools.cycle(ratios))
        monkeypatch.setattr(each_provider, "with_speed", lambda runtime, run, *_: replace(run, timing=next(timings)))

    return replace_timing
