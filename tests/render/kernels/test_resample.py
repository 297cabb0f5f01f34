"""The fixed-point filter and the gather of runs, against NumPy, with the host's instructions and without."""

import os
import subprocess
import sys

import numpy as np

from tests.support.sims import ROOT
from tickcam.render.kernels import resample, simd
from tickcam.render.kernels.jit import kernel
from tickcam.render.kernels.simd import LANES


@kernel
def _filter(image, offsets, across, down, output):
    rows = simd.load(down, 0, LANES), simd.load(down, LANES, LANES)
    colors = resample.filter_rgb(
        image.ctypes.data, image.strides[0], simd.load(offsets, 0, LANES), simd.load(across, 0, LANES), rows
    )
    resample.store_filtered(output.ctypes.data, colors)


@kernel
def _gather(values, indices, output):
    runs = resample.gather_runs(values.ctypes.data, simd.load(indices, 0, LANES))
    for n in range(4):
        simd.store(output, n * LANES, runs[n])


def check_filter():
    rng = np.random.default_rng(0)
    image = rng.choice(np.uint8([0, 255, 77, 200]), (20, 30, 3))
    for _ in range(50):
        top, left = rng.integers(0, 16, (2, LANES))
        across = rng.integers((-9, 0, 0, -9), (1, 122, 122, 1), (LANES, 4)).astype(np.int8)
        down = rng.integers(-2000, 10_000, (LANES, 4)).astype(np.int16)
        output = np.zeros((LANES, 3), np.uint8)
        offsets = np.int32(top * 90 + left * 3)
        _filter(image, offsets, across.view(np.int32), down.view(np.int32).T.copy(), output)
        patches = np.array([image[y : y + 4, x : x + 4] for y, x in zip(top, left, strict=True)], float)
        sums = np.einsum("nyxc,ny,nx->nc", patches, down, across)
        np.testing.assert_array_equal(output, np.floor(sums / 2**21 + 0.5).clip(0, 255))


def test_the_filter_is_exact_integer_arithmetic():
    check_filter()


def test_a_processor_without_avx2_gives_the_same_bytes():
    script = "from tests.render.kernels.test_resample import check_filter; check_filter()"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, timeout=120, check=True)


def test_runs_come_transposed():
    indices = np.int32([5, 0, 90, 33, 33, 7, 61, 2])
    output = np.zeros((4, LANES), np.float32)
    _gather(np.arange(100, dtype=np.float32), indices, output)
    np.testing.assert_array_equal(output, indices + np.arange(4)[:, None])
