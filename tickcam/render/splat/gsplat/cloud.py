"""An asset's Gaussians on the GPU, in the file's own frame, however often and wherever they are placed."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from tickcam.errors import SceneError
from tickcam.render.splat.gsplat.gpu import Gpu
from tickcam.scene.arrays import Arrays

_SH_BASE = 0.5 / math.sqrt(math.pi)
_SH_MAX = 1e6  # Far past white, and far from overflow.


@dataclass(frozen=True)
class Cloud:
    """Contiguous float32 tensors."""

    means: torch.Tensor  # (N, 3)
    quats_wxyz: torch.Tensor  # (N, 4), unit.
    scales: torch.Tensor  # (N, 3)
    opacities: torch.Tensor  # (N,)
    sh: torch.Tensor  # (N, K, 3)
    base_colors: torch.Tensor  # (N, 3): the first term of the harmonics, evaluated.

    @property
    def count(self) -> int:
        return len(self.means)

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1


def upload(gpu: Gpu, arrays: Arrays) -> Cloud:
    count = _checked_count(arrays)

    def tensor(name: str) -> torch.Tensor:
        return torch.tensor(np.require(arrays[name], np.float32, ["C", "A"]), device=gpu.device)

    size_mb = 4 * (14 * count + arrays["sh"].size) / 1e6
    with gpu.room_for(
        f"a splat of {count:,} Gaussians, which takes {size_mb:,.1f} MB",
        "Prune it, drop its higher harmonics, or run fewer workers on this GPU.",
    ):
        sh = tensor("sh").clamp_(-_SH_MAX, _SH_MAX)
        return Cloud(
            means=tensor("means"),
            quats_wxyz=torch.nn.functional.normalize(tensor("quats_wxyz"), dim=1),
            scales=tensor("scales").abs_(),
            opacities=tensor("opacities").clamp_(0, 1),
            sh=sh,
            base_colors=(sh[:, 0] * _SH_BASE).contiguous(),
        )


def _checked_count(arrays: Arrays) -> int:
    """The kernels check no bounds."""
    shapes = {name: array.shape for name, array in arrays.items()}
    count = shapes.get("means", ())[:1]
    found = [shapes.get(name) for name in ("means", "quats_wxyz", "scales", "opacities", "sh")]
    if found not in [[(*count, 3), (*count, 4), (*count, 3), count, (*count, k, 3)] for k in (1, 4, 9, 16)]:
        raise SceneError(f"A splat's arrays do not have the shapes of Gaussians: {shapes}. Load it again.")
    return count[0]
