"""Draws Gaussian splats on an NVIDIA GPU, with gsplat and Triton. This module alone loads without them."""

from typing import TYPE_CHECKING

from tickcam.render.splat.gsplat import gpu
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

if TYPE_CHECKING:
    from tickcam.render.gpu.device import Device
    from tickcam.render.splat.gsplat.scene import GsplatScene

__all__ = ["GsplatSplats"]


def open_device(torch_device: str) -> "Device":
    from tickcam.render.gpu.device import Device

    return Device(torch_device)


class GsplatSplats:
    """The constructor builds gsplat and compiles the kernels, which takes minutes the first time."""

    batch = 16  # The number of captures worth giving it at once.
    supports_overrides = True
    supports_pixel_filter = True

    def __init__(self, gpu_index: int = 0) -> None:
        self.gpu = gpu.open_gpu(gpu_index)
        self.device = open_device(self.gpu.device)
        self.hardware = self.gpu.model
        self.version = f"3+gsplat-{self.gpu.gsplat_version}"
        from tickcam.render.splat.gsplat.warm_up import warm_up

        warm_up(self.gpu, self.device)

    def load(self, world: World, assets: Assets) -> "GsplatScene":
        from tickcam.render.splat.gsplat.scene import GsplatScene

        return GsplatScene(self.gpu, self.device, world, assets)
