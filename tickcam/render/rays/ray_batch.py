"""What a cast returns."""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels.jit import f32, kernel

# Enough to hide the cost of claiming a task, and few enough that threads finish together.
RAYS_PER_TASK = 256

_INF = np.float32(np.inf)


class RayHits(NamedTuple):
    ranges_m: np.ndarray  # (rays,) float32; +inf where there is no return.
    objects: np.ndarray  # (rays,) int32; NOTHING where there is no return.
    intensity: np.ndarray  # (rays,) float32 from 0 to 1; 0 where there is no return.


def none_within(far_m: float, count: int) -> RayHits:
    """Return what kernels start from: each records only what is nearer than a ray's range so far."""
    limit = np.nextafter(np.float32(min(far_m, 1e30)), _INF)
    return RayHits(
        np.full(count, limit, np.float32), np.full(count, NOTHING, np.int32), np.zeros(count, np.float32)
    )


@kernel
def finish(hits: RayHits, near_m: float) -> None:
    """Blank the rays that met nothing, or were blocked too near to give a return."""
    for index in range(len(hits.ranges_m)):
        range_m, met, intensity = hits.ranges_m[index], hits.objects[index], hits.intensity[index]
        returns = (met != NOTHING) & (range_m >= f32(near_m))
        hits.ranges_m[index] = range_m if returns else _INF
        hits.objects[index] = met if returns else NOTHING
        hits.intensity[index] = min(intensity, f32(1)) if returns & (intensity > f32(0)) else f32(0)
