import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest

from tests.support.sims import process
from tickcam.paths import cache_dir
from tickcam.render.jit import kernel

PROGRAM = """
import os
from tickcam.render.jit import kernel

@kernel
def next_number(x):
    return x + {step}

print(next_number(1), len(next_number.stats.cache_hits), os.access(os.environ["TICKCAM_CACHE"], os.W_OK))
"""
# Root writes to a read-only folder unless it gives up this capability.
OBEYING_PERMISSIONS = (
    ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-all") if os.getuid() == 0 else ()
)


@pytest.fixture
def cache(tmp_path):
    yield tmp_path / "cache"
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


def test_kernels_that_threads_define_at_once_are_all_kept_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, interval = numba.config.CACHE_DIR, sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            folders = set(threads.map(lambda _: kernel(lambda: 0)._cache.cache_path, range(400)))
    finally:
        sys.setswitchinterval(interval)
    assert len(folders) == 1 and Path(folders.pop()).is_relative_to(cache_dir())
    assert before == numba.config.CACHE_DIR


def test_a_read_only_cache_is_used_for_as_long_as_the_source_is_the_same(tmp_path, cache):
    program = tmp_path / "program.py"

    def result_hits_and_writable(step):
        program.write_text(PROGRAM.format(step=step))  # This changes its time, as packing an image does.
        with process(program, prefix=OBEYING_PERMISSIONS, TICKCAM_CACHE=str(cache)) as child:
            output, errors = child.communicate(timeout=120)
        assert not errors
        return output.split()

    assert result_hits_and_writable(step=1) == ["2", "0", "True"]
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    assert result_hits_and_writable(step=1) == ["2", "1", "False"]
    assert result_hits_and_writable(step=2) == ["3", "0", "False"]
