import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest

from tests.support.sims import process
from tickcam.machine import cache_dir
from tickcam.render.kernels.jit import kernel

PROGRAM = """
import os
from tickcam.render.kernels.jit import kernel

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


HELPERS = """
from typing import NamedTuple
import numpy as np
from numba import types
from numba.extending import intrinsic
from tickcam.render.kernels.jit import inline

GAIN = 2
TABLE = np.array([10, 20])
UNUSED = 5

class Pair(NamedTuple):
    first: int
    second: int

@intrinsic
def seven(typing_context):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, 7)

@inline
def _inner(x, offset=100):
    return GAIN * x + offset + seven()

@inline
def outer(x):
    "What it does."
    return _inner(x) + Pair(3, 4).first

@inline
def unused(x):
    return x + UNUSED
"""
OVERLOADS = """
from numba.extending import overload

def bias(): ...

@overload(bias)
def _bias():
    return lambda: 1000
"""
KERNEL = """
from own import helpers
from own.overloads import bias
from tickcam.render.kernels.jit import kernel

@kernel
def total(x):
    return helpers.outer(x) + helpers.TABLE[1] + bias()

print(total(1), len(total.stats.cache_hits))
"""


@pytest.fixture(scope="module")
def run_edited(tmp_path_factory):
    """Return a function that runs an edited copy of a package, with a cache that the original has filled."""
    cache = tmp_path_factory.mktemp("cache")

    def run(old, new):
        package = tmp_path_factory.mktemp("copy") / "own"
        package.mkdir()
        for name, source in (("helpers", HELPERS), ("overloads", OVERLOADS), ("main", KERNEL)):
            (package / f"{name}.py").write_text(source.replace(old, new))
        path = os.pathsep.join([str(package.parent), *sys.path])
        with process("-c", "import own.main", TICKCAM_CACHE=str(cache), PYTHONPATH=path) as child:
            output, errors = child.communicate(timeout=120)
        assert not errors
        return tuple(map(int, output.split()))

    assert run("", "") == (1132, 0)
    return run


@pytest.mark.parametrize(
    ("old", "new", "total"),
    [
        ("GAIN = 2", "GAIN = 3", 1133),
        ("[10, 20]", "[10, 22]", 1134),
        ("offset=100", "offset=103", 1135),
        ("int64, 7", "int64, 11", 1136),
        ("lambda: 1000", "lambda: 1005", 1137),
        ("first: int\n    second", "second: int\n    first", 1133),
    ],
)
def test_a_change_to_anything_that_a_kernel_uses_recompiles_it(run_edited, old, new, total):
    assert run_edited(old, new) == (total, 0)


@pytest.mark.parametrize(
    ("old", "new"),
    [("What it does.", "Other words."), ("@kernel", "# A comment.\n@kernel"), ("UNUSED = 5", "UNUSED = 6")],
)
def test_prose_and_unused_code_recompile_nothing(run_edited, old, new):
    assert run_edited(old, new) == (1132, 1)
