"""A tile-based rasterizer of Gaussian splats on the CPU, with gsplat's arithmetic.

`pipeline.py` runs the stages, and docs/splats-method.md describes them.
"""

from collections.abc import Sequence

from tickcam.errors import SceneError
from tickcam.render.backend import Layer, SplatScene, View
from tickcam.render.kernels import jit
from tickcam.render.splat.cpu.footprints import split_into_windows
from tickcam.render.splat.cpu.instances import SplatInstances
from tickcam.render.splat.cpu.packing import CHUNK, PackedGaussians, pack_gaussians
from tickcam.render.splat.cpu.pipeline import SplatPipeline
from tickcam.render.splat.cpu.tiles import framebuffer_of, layer_of
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

__all__ = ["CpuSplats"]

# Counting every instance of an asset. The kernels index the two halves of each footprint with an int32.
WORLD_GAUSSIANS_MAX = 1_000_000_000


class CpuSplats:
    version = "2"
    supports_overrides = True

    def __init__(self) -> None:
        self.hardware = jit.instruction_set()
        self._pipeline = SplatPipeline()

    def load(self, world: World, assets: Assets) -> SplatScene:
        instances = SplatInstances(world.splats, [_packed(assets, splat.asset) for splat in world.splats])
        if instances.chunks * CHUNK > WORLD_GAUSSIANS_MAX:
            raise SceneError(
                f"The scene's splats hold {instances.chunks * CHUNK:,} Gaussians, past the limit of "
                f"{WORLD_GAUSSIANS_MAX:,}. Prune them, or place fewer."
            )
        return _Scene(instances, self._pipeline)


def _packed(assets: Assets, digest: str) -> PackedGaussians:
    return assets.derived("cpu splat", [digest], lambda: pack_gaussians(assets.arrays(digest)))


class _Scene:
    def __init__(self, instances: SplatInstances, pipeline: SplatPipeline) -> None:
        self._instances = instances
        self._pipeline = pipeline

    def draw(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        return [self._draw(view, layer) for view, layer in zip(views, behind, strict=True)]

    def _draw(self, view: View, behind: Layer) -> Layer:
        framebuffer = framebuffer_of(view, behind)
        instances = self._instances.in_view(view)
        rows, columns = framebuffer.depth.shape
        for window in split_into_windows(view, framebuffer.left, framebuffer.top, columns, rows):
            self._pipeline.draw(instances, self._instances.chunks, window, framebuffer)
        return layer_of(view, framebuffer)
