import os

import pytest

import tickcam
from tests.support import scripted_backend


@pytest.fixture(scope="session")
def pool():
    """One real worker process, for the tests that do it no harm."""
    with tickcam.Pool.local(1) as shared:
        yield shared


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    """Register the back end "scripted" for this process and those that it starts."""
    scripted_backend.install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return scripted_backend


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_needless_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_needless_skip((yield))


def _no_needless_skip(report):
    """Where everything is installed, as in CI, a test may skip only for want of a GPU."""
    if os.environ.get("TICKCAM_NO_SKIPS") and report.skipped and "GPU" not in report.longrepr[-1]:
        report.outcome, report.longrepr = "failed", f"It may not skip here. {report.longrepr[-1]}"
    return report
