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
