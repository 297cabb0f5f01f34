"""The kernel that makes frames of pinhole views, which need no resampling."""

import triton.language as tl

from tickcam.render import backend
from tickcam.render.gpu.camera.frames import DEPTH, OBJECTS, RANGE, RGB, is_wanted, limited
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import GpuLayer, program_items

_NOTHING = tl.constexpr(backend.NOTHING)


@gpu_kernel
def copy_pinholes(
    count: int,
    layer: GpuLayer,
    first_pixel: int,  # The views follow each other in the layer from here on.
    view_frames: tl.tensor,  # (views,) int32: the frame that each one is.
    intrinsics: tl.tensor,  # (views, 4) float32.
    width: int,
    height: int,
    near_m: float,
    far_m: float,
    wanted: int,
    out_rgb: tl.tensor,
    out_depth: tl.tensor,
    out_range: tl.tensor,
    out_objects: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    item, exists = program_items(count, BLOCK)
    view = item // (width * height)
    index = item % (width * height)
    source = first_pixel + item
    target = tl.load(view_frames + view) * (width * height) + index
    if is_wanted(wanted, RGB):
        for channel in tl.static_range(3):
            tl.store(out_rgb + 3 * target + channel, tl.load(layer.rgb + 3 * source + channel), exists)
    drawn_m = tl.load(layer.depth + source)
    depth_m = limited(drawn_m, drawn_m, near_m, far_m)
    if is_wanted(wanted, DEPTH):
        tl.store(out_depth + target, depth_m, exists)
    if is_wanted(wanted, RANGE):
        lens = intrinsics + 4 * view
        x = ((index % width).to(tl.float32) - tl.load(lens + 2)) / tl.load(lens)
        y = ((index // width).to(tl.float32) - tl.load(lens + 3)) / tl.load(lens + 1)
        tl.store(out_range + target, depth_m * tl.sqrt_rn(1.0 + x * x + y * y), exists)
    if is_wanted(wanted, OBJECTS):
        objects = tl.where(drawn_m > far_m, _NOTHING, tl.load(layer.objects + source))
        tl.store(out_objects + target, objects, exists)
