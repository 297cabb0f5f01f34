import gc
import os
import signal

import pytest

import tickcam
from tests.support import scripted_backend

# Tests send Ctrl-C to themselves and to their children. A shell's background job would ignore it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# These need other projects' environments, and MuJoCo 3. They run only when named, as in .ci/wheel.
collect_ignore = ["environments"]

# In parallel these files start first, so that none is left running alone at the end.
LONGEST = (
    "render/gpu/test_compilation.py",
    "render/gpu/test_whole_frames.py",
    "pool/test_failover.py",
    "pool/test_remote.py",
    "pool/test_message_faults.py",
    "pool/test_sharing.py",
    "checks/",
    "authoring/",
    "cli/",
    "pool/",
    "sim/test_lidar_scans.py",
    "hosting/",
    "bridges/",
    "render/",
)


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
def pytest_collection(session):
    """Imports make a million objects that stay, and the garbage collector would walk them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        session.config.add_cleanup(gc.unfreeze)


def pytest_collection_modifyitems(config, items):
    def rank(item):
        return next((n for n, part in enumerate(LONGEST) if f"tests/{part}" in item.nodeid), len(LONGEST))

    if hasattr(config, "workerinput"):
        items.sort(key=rank)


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
