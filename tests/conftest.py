import os

import pytest
from hypothesis import HealthCheck, settings

from helpers import SMALL

settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def small():
    if not SMALL.is_dir():
        pytest.skip("needs the labelled sets in ../shared/datasets/small")
    return SMALL


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every extra, so there a skip for a missing one is a failure."""
    report = yield
    if (
        os.environ.get("VQKIT_NO_SKIPS")
        and report.skipped
        and "could not import" in str(report.longrepr)
    ):
        report.outcome = "failed"
    return report
