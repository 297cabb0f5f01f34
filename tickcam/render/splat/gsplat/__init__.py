"""Draws Gaussian splats on an NVIDIA GPU, with gsplat and Triton. This module alone loads without them."""

from typing import TYPE_CHECKING

from tickcam.render.backend import SplatScene
from tickcam.render.splat.gsplat import gpu
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

if TYPE_CHECKING:
    from tickcam.render.gpu.device import Device

__all__ = ["GsplatSplats"]


def open_device(torch_device: str) -> "Device":
    from tickcam.render.gpu.device import Device

    return Device(torch_device)


class GsplatSplats:
    """The constructor builds gsplat and compiles the kernels, which takes minutes the first time."""

    batch = 16  # The number of captures worth giving it at once.
    supports_overrides = True
    supports_pixel_filter = True

    def __init__(self) -> None:
        self._gpu = gpu.open_gpu()
        self.device = open_device(self._gpu.device)
        self.hardware = self._gpu.model
        self.version = f"2+gsplat-{self._gpu.gsplat_version}"
        from tickcam.render.splat.gsplat.warm_up import warm_up

        warm_up(self._gpu, self.device)

    def load(self, world: World, assets: Assets) -> SplatScene:
        from tickcam.render.splat.gsplat.scene import GsplatScene

        return GsplatScene(self._gpu, self.device, world, assets)
