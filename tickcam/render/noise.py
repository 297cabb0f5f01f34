"""Sensor noise models, exposure and white balance. They are deterministic for a given seed."""

import functools

import numpy as np

from tickcam.calib.intrinsics import FISHEYE_MODELS
from tickcam.calib.noise import CameraNoise, LidarNoise
from tickcam.calib.specs import CameraSpec, LidarSpec, SensorSpec
from tickcam.geometry.color import linear_to_srgb, srgb_to_linear
from tickcam.geometry.transforms import Vec3
from tickcam.scene.arrays import Arrays

# Neighbours whose depths differ by this share of the nearer one lie on either side of an edge.
EDGE_JUMP = 0.1
_LINEAR_STEPS = 1 << 14  # Fine enough that the darkest levels of sRGB stay apart.


def apply_noise(
    spec: SensorSpec, arrays: Arrays, objects: np.ndarray | None, seed: int
) -> tuple[Arrays, np.ndarray | None]:
    """Return the noisy arrays and objects. Each output has its own random stream, so none affects another."""
    if isinstance(spec, LidarSpec):
        return _noisy_scan(spec, spec.noise, arrays, objects, seed) if spec.noise else (arrays, objects)
    if "rgb" in arrays and (spec.noise or spec.gains != (1, 1, 1)):
        arrays = arrays | {"rgb": _noisy_color(arrays["rgb"], spec.gains, spec.noise, seed)}
    distances: Arrays = {name: arrays[name] for name in ("depth", "range") if name in arrays}
    if spec.noise and distances:
        arrays = arrays | _noisy_distances(spec, spec.noise, distances, seed)
    return arrays, objects


@functools.cache
def _srgb_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return lookup tables from 8-bit sRGB to linear light, and from quantized linear light back."""
    to_light = srgb_to_linear(np.arange(256) / 255)
    to_level = linear_to_srgb(np.arange(_LINEAR_STEPS + 1) / _LINEAR_STEPS)
    return to_light.astype(np.float32), np.round(to_level * 255).astype(np.uint8)


def _noisy_color(rgb: np.ndarray, gains: Vec3, noise: CameraNoise | None, seed: int) -> np.ndarray:
    to_light, to_level = _srgb_tables()
    light = to_light.take(rgb) * np.array(gains, np.float32)
    if noise and (noise.shot or noise.read):
        sigma = np.sqrt(noise.shot**2 * light + noise.read**2)
        light += sigma * np.random.default_rng([seed, 0]).standard_normal(rgb.shape, np.float32)
    return to_level.take((light.clip(0, 1) * _LINEAR_STEPS + 0.5).astype(np.intp))


def _noisy_distances(spec: CameraSpec, noise: CameraNoise, clean: Arrays, seed: int) -> Arrays:
    """Move each pixel's point along its ray, so that depth and range still describe the same point."""
    measure = "range" if spec.intrinsics.model in FISHEYE_MODELS else "depth"
    measured = clean.get(measure, next(iter(clean.values())))
    rng = np.random.default_rng([seed, 1])
    near_m, far_m = (spec.near_m, spec.far_m) if measure in clean else (0, np.inf)
    valid = np.isfinite(measured)
    before = np.where(valid, measured, np.float32(1))
    after = before + noise.depth_at_1m * before**2 * rng.standard_normal(before.shape, np.float32)
    if noise.depth_step_m:
        after = np.round(after / noise.depth_step_m) * noise.depth_step_m
    holes = _depth_discontinuities(measured) & (rng.random(before.shape, np.float32) < noise.edge_holes)
    noisy = {}
    for name, image in clean.items():
        moved = np.where(image == before, after, image * (np.maximum(after, 1e-9) / before))
        limited = np.select([holes, after < near_m, after > far_m], [np.nan, -np.inf, np.inf], moved)
        noisy[name] = np.where(valid & np.isfinite(image), limited, image).astype(np.float32)
    return noisy


def _depth_discontinuities(depth: np.ndarray) -> np.ndarray:
    beside = np.zeros(depth.shape, bool)
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        nearer = np.minimum(depth[first], depth[second])
        farther = np.maximum(depth[first], depth[second])
        jump = (farther > nearer * (1 + EDGE_JUMP)) & (nearer > 0)
        beside[first] |= jump
        beside[second] |= jump
    return beside


def _noisy_scan(
    spec: LidarSpec, noise: LidarNoise, arrays: Arrays, objects: np.ndarray | None, seed: int
) -> tuple[Arrays, np.ndarray | None]:
    rng = np.random.default_rng([seed, 2])
    clean_m = np.linalg.norm(arrays["points"], axis=1)
    ranges_m = clean_m + noise.range_m * rng.standard_normal(len(clean_m), np.float32)
    kept = (rng.random(len(clean_m)) >= noise.dropout) & (ranges_m > 0) & (clean_m > 0)
    if noise.range_m:
        kept &= (spec.near_m <= ranges_m) & (ranges_m <= spec.far_m)
    arrays = {name: array[kept] for name, array in arrays.items()}
    arrays["points"] *= (ranges_m[kept] / clean_m[kept])[:, None]
    return arrays, None if objects is None else objects[kept]
