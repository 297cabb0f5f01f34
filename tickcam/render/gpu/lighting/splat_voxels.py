"""Ray marching through the voxel copy of a splat, as `lighting.splat_voxels.march` does."""

import math

import triton
import triton.language as tl

from tickcam.render.gpu.vectors import Float3, add_scaled, any_lane, as_float32, clamp, scaled
from tickcam.render.lighting.splat_voxels import STEP_VOXELS, TRANSMITTANCE_MIN

_STEP_VOXELS = tl.constexpr(STEP_VOXELS)
_TRANSMITTANCE_MIN = tl.constexpr(TRANSMITTANCE_MIN)
_INF = tl.constexpr(math.inf)


@triton.jit
def _clip_to_slab(
    near: tl.tensor, far: tl.tensor, start: tl.tensor, step: tl.tensor, size: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Clip intervals of distances along rays to where one of their coordinates lies from 0 to `size`."""
    inverse = 1.0 / tl.where(step == 0, 1e-20, step)
    first = inverse * -start
    second = inverse * (size - start)
    return tl.maximum(near, tl.minimum(first, second)), tl.minimum(far, tl.maximum(first, second))


@triton.jit
def _cell(coordinate: tl.tensor, size: tl.tensor) -> tl.tensor:
    return clamp(coordinate, 0.0, size - 1.0).to(tl.int32)


@triton.jit
def march(
    texels: tl.tensor, shape: tl.tuple, start: Float3, ray: Float3
) -> tuple[Float3, tl.tensor, tl.tensor]:
    """Composite the voxels along each lane's unit ray, front to back. Return as `RaySamples`, in voxels."""
    size_x, size_y, size_z = as_float32(shape)
    first, end = _clip_to_slab(1.0, _INF, start[0], ray[0], size_x)
    first, end = _clip_to_slab(first, end, start[1], ray[1], size_y)
    first, end = _clip_to_slab(first, end, start[2], ray[2], size_z)
    # Counting steps ends the loop even so far from the grid that a step is lost to rounding.
    steps = clamp(end - first, 0.0, size_x + size_y + size_z) * (1 / _STEP_VOXELS)
    longest = tl.maximum(tl.maximum(tl.abs(ray[0]), tl.abs(ray[1])), tl.abs(ray[2]))
    steps_per_voxel = 1.0 / (tl.where(longest > 0.5, longest, 0.5) * _STEP_VOXELS)
    step = tl.zeros(steps.shape, tl.float32)
    rgb = step, step, step
    depth = step
    transmittance = step + 1
    is_active = step < steps
    while any_lane(is_active):
        distance = first + step * _STEP_VOXELS
        x, y, z = add_scaled(start, ray, distance)
        index = (_cell(x, size_x) * shape[1] + _cell(y, size_y)) * shape[2] + _cell(z, size_z)
        texel = tl.load(texels + index, is_active, 0)
        color = as_float32((texel & 255, texel >> 8 & 255, texel >> 16 & 255))
        alpha = (texel >> 24 & 255).to(tl.float32)
        step += 1 + tl.where(alpha == 0, tl.floor(color[0] * steps_per_voxel), 0.0)
        weight = transmittance * alpha * (1 / 255)
        rgb = add_scaled(rgb, color, weight)
        depth += tl.where(is_active, weight * distance, 0.0)
        transmittance -= weight
        is_active = (step < steps) & (transmittance > _TRANSMITTANCE_MIN)
    opacity = 1 - transmittance
    return scaled(rgb, 1 / 255), opacity, depth / tl.maximum(opacity, 1e-9)
