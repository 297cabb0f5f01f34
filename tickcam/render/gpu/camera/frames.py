"""The tensors of one camera's frames, as the kernels that fill them see them."""

from collections.abc import Mapping
from typing import Any

import torch
import triton
import triton.language as tl

from tickcam.render.gpu.device import Device

# By the name of each output: "rgb" is (R, H, W, 3) uint8, "objects" (R, H, W) int32, and the others float32.
Frames = Mapping[str, torch.Tensor]

_DTYPES = {"rgb": torch.uint8, "depth": torch.float32, "range": torch.float32, "objects": torch.int32}
# The bits of a kernel's `wanted`. As an argument, it lets one compiled kernel serve any choice of outputs.
RGB, DEPTH, RANGE, OBJECTS = (tl.constexpr(1 << bit) for bit in range(len(_DTYPES)))


class FrameArguments:
    """Turns frames into a kernel's `wanted`, `out_rgb`, `out_depth`, `out_range` and `out_objects`."""

    def __init__(self, device: Device) -> None:
        self._unwanted = {name: device.empty(1, dtype) for name, dtype in _DTYPES.items()}

    def of(self, frames: Frames) -> tuple[Any, ...]:
        wanted = sum(1 << bit for bit, name in enumerate(_DTYPES) if name in frames)
        return wanted, *(frames.get(name, unwanted) for name, unwanted in self._unwanted.items())


@triton.jit
def is_wanted(wanted: tl.tensor, outputs: tl.constexpr) -> tl.tensor:
    """Return whether any of the outputs is."""
    return (wanted & outputs) != 0


@triton.jit
def limited(value: tl.tensor, distance_m: tl.tensor, near_m: float, far_m: float) -> tl.tensor:
    """Return the value, but -inf where the distance is too near and +inf where it is too far."""
    return tl.where(distance_m < near_m, -float("inf"), tl.where(distance_m > far_m, float("inf"), value))
