"""Draws Gaussian splats on the CPU, with gsplat's arithmetic. docs/splats-method.md describes how."""

from collections.abc import Sequence

from tickcam.errors import SceneError
from tickcam.render.backend import Layer, SplatScene, View
from tickcam.render.kernels import jit
from tickcam.render.splat.cpu.canvas import canvas_of, layer_of
from tickcam.render.splat.cpu.footprints import windows_of
from tickcam.render.splat.cpu.instances import Placements
from tickcam.render.splat.cpu.packing import CHUNK, PackedGaussians, pack_gaussians
from tickcam.render.splat.cpu.pipeline import SplatPipeline
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

__all__ = ["CpuSplats"]

# Counting every copy of an asset. The kernels number the halves of footprints in an int32.
WORLD_GAUSSIANS_MAX = 1_000_000_000


class CpuSplats:
    version = "2"

    def __init__(self) -> None:
        self.hardware = jit.instruction_set()
        self._painter = SplatPipeline()

    def load(self, world: World, assets: Assets) -> SplatScene:
        placements = Placements(world.splats, [_cloud(assets, splat.asset) for splat in world.splats])
        if placements.chunks * CHUNK > WORLD_GAUSSIANS_MAX:
            raise SceneError(
                f"The scene's splats hold {placements.chunks * CHUNK:,} Gaussians, past the limit of "
                f"{WORLD_GAUSSIANS_MAX:,}. Prune them, or place fewer."
            )
        return _Scene(placements, self._painter)


def _cloud(assets: Assets, digest: str) -> PackedGaussians:
    return assets.derived("cpu splat", [digest], lambda: pack_gaussians(assets.arrays(digest)))


class _Scene:
    def __init__(self, placements: Placements, painter: SplatPipeline) -> None:
        self._placements, self._painter = placements, painter

    def draw(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        return [self._draw(view, layer) for view, layer in zip(views, behind, strict=True)]

    def _draw(self, view: View, behind: Layer) -> Layer:
        canvas, placed = canvas_of(view, behind), self._placements.seen_from(view)
        rows, columns = canvas.depth.shape
        for window in windows_of(view, canvas.left, canvas.top, columns, rows):
            self._painter.paint(placed, self._placements.chunks, window, canvas)
        return layer_of(view, canvas)
