import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("graphs")

# Seeded and quick. HYPOTHESIS_PROFILE=long searches at random, and much further.
settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(scope="session")
def skip_outside_ci():
    """A missing tool skips a test on a laptop, but must not make CI pass."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
