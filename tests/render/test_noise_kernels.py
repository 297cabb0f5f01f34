"""The noise kernels on plain arrays, against closed forms and SciPy's distributions."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from tests.support.manifests import SENSORS
from tickcam import CameraNoise, LidarNoise
from tickcam.geometry.color import linear_to_srgb, srgb_to_linear
from tickcam.render.kernels import threads
from tickcam.render.noise import add_camera_noise, add_range_noise

CAMERA = SENSORS[0]
LIDAR = replace(SENSORS[3], far_m=100)
COUNT = 400_000


def normals(seed):
    ranges_m = np.full(COUNT, 10, np.float32)
    add_range_noise(LIDAR, LidarNoise(range_m=1, dropout=0), ranges_m, seed)
    return ranges_m.astype(float) - 10


def noisy(rgb, depth, seed=0, **fields):
    return add_camera_noise(replace(CAMERA, **fields), {"rgb": rgb.copy(), "depth": depth}, seed)


def test_numbers_are_normal_out_to_the_tails():
    values = np.concatenate([normals(seed) for seed in range(5)])
    assert stats.kstest(values, "norm").statistic < 0.0012
    assert values.std() == pytest.approx(1, abs=0.002)
    for sigmas in (2, 3, 4):
        expected = 2 * stats.norm.sf(sigmas) * len(values)
        assert (np.abs(values) > sigmas).sum() == pytest.approx(expected, abs=4 * expected**0.5)


def test_no_shift_correlates_a_sequence_with_itself_or_that_of_the_next_seed():
    spectra = [np.fft.rfft(normals(seed)) for seed in (0, 1)]
    for other in spectra:
        correlations = np.fft.irfft(spectra[0] * other.conj()) / COUNT
        assert np.abs(correlations[int(other is spectra[0]) :]).max() < 5.5 / COUNT**0.5


@pytest.mark.parametrize("gains", [(1, 1, 1 + 1e-9), (0.02, 0.5, 3), (0, 1.1, 100)])
def test_gains_follow_the_srgb_curve_at_every_level(gains):
    rgb = np.arange(259).clip(0, 255).astype(np.uint8).repeat(3).reshape(7, 37, 3)
    expected = 255 * linear_to_srgb(np.minimum(srgb_to_linear(rgb / 255) * gains, 1))
    found = noisy(rgb, np.ones((7, 37), np.float32), gains=gains)["rgb"]
    assert np.abs(found - expected).max() < 0.55


def test_channels_and_depth_have_independent_noise_whatever_the_thread_count(monkeypatch):
    rgb = np.full((301, 403, 3), 128, np.uint8)
    depth = np.full((301, 403), 2, np.float32)
    frames = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        frames.append(noisy(rgb, depth, noise=CameraNoise(shot=0.05)))
    np.testing.assert_equal(*frames)
    correlations = np.corrcoef([*frames[0]["rgb"].reshape(-1, 3).T, frames[0]["depth"].ravel()])
    np.testing.assert_allclose(correlations, np.eye(4), atol=4 / depth.size**0.5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (50, 1), (37, 45)])
def test_holes_lie_at_exactly_the_edges_and_marks_stay(shape):
    rng = np.random.default_rng(0)
    depth = rng.choice(np.float32([1, 1.05, 2, np.inf, -np.inf, np.nan]), shape, p=[0.4, 0.4] + [0.05] * 4)
    padded = np.pad(depth, 1, constant_values=np.nan)
    neighbors = np.array([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
    with np.errstate(invalid="ignore"):
        at_edge = ((neighbors / depth > 1.1) | (depth / neighbors > 1.1)).any(axis=0) & np.isfinite(depth)
    noise = CameraNoise(depth_at_1m=0, depth_step_m=0, edge_holes=1)
    found = noisy(np.zeros((*shape, 3), np.uint8), depth, noise=noise)["depth"]
    np.testing.assert_array_equal(found, np.where(at_edge, np.nan, depth))
