import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba

from tickcam.paths import cache_dir
from tickcam.render.jit import kernel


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
