"""Makes one picture of a view's opaque geoms, see-through geoms and splats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tickcam.render.backend import Glass, Layer, MeshBackend, MeshScene, SplatBackend, SplatScene, View
from tickcam.render.edges import blend_edges
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

# A Gaussian centred nearer than this would smear over the whole image.
SPLAT_CLIP_M = 0.05

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Painter:
    meshes: MeshScene
    splats: SplatScene | None

    def paint(self, views: Sequence[View], *, near_m: float | Sequence[float]) -> list[Layer]:
        """`near_m` is that of each view's camera, or of all."""
        padded = [_padded(view) for view in views]
        images = self.meshes.draw(padded)
        at_edges = [
            image.opaque.objects.take(image.edges.pixels) if image.edges else None for image in images
        ]
        for view, image in zip(padded, images, strict=True):
            if self.splats and view.unread is not None:  # Behind a wall at depth 0, no splat is worked on.
                np.copyto(image.opaque.depth, 0, where=view.unread)
        clips_m = np.broadcast_to(np.minimum(near_m, SPLAT_CLIP_M), len(views)).tolist()
        splat_views = [replace(view, clip_m=clip_m) for view, clip_m in zip(padded, clips_m, strict=True)]
        layers = self._add_splats(splat_views, [image.opaque for image in images])
        for view, image, layer, mesh_objects in zip(splat_views, images, layers, at_edges, strict=True):
            if image.edges and mesh_objects is not None:
                blend_edges(layer, image.edges, mesh_objects)
            if image.glass is not None and image.glass.alpha.any():
                self._add_glass(view, image.glass, layer)
        return list(map(_unpadded, layers, padded, views))

    def _add_splats(self, views: Sequence[View], layers: list[Layer]) -> list[Layer]:
        return self.splats.draw(views, layers) if self.splats else layers

    def _add_glass(self, view: View, glass: Glass, layer: Layer) -> None:
        """Mix the picture without the glass and the picture with the glass opaque, by the glass's alpha.

        That is exact with splats on both sides of it, and asks nothing more of a splat back end.
        """
        rows, columns = (np.flatnonzero(glass.alpha.any(axis=axis)).tolist() for axis in (1, 0))
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        alpha = glass.alpha[window]
        rect = (view.rect[0] + columns[0], view.rect[1] + rows[0], alpha.shape[1], alpha.shape[0])
        (front,) = self._add_splats([replace(view, rect=rect, unread=None)], [_cropped(glass.layer, window)])
        covered = alpha > 0
        behind = layer.rgb[window][covered].astype(np.float32)
        layer.rgb[window][covered] = behind + alpha[covered, None] * (front.rgb[covered] - behind) + 0.5
        np.copyto(layer.depth[window], front.depth, where=covered)
        np.copyto(layer.objects[window], front.objects, where=covered)


def load_painter(world: World, meshes: MeshBackend, splats: SplatBackend, assets: Assets) -> Painter:
    return Painter(meshes.load(world, assets), splats.load(world, assets) if world.splats else None)


def _padded(view: View) -> View:
    """An edge blends a pixel with its neighbours, so draw those too, as far as the image has them."""
    left, top, columns, rows = view.rect
    if not (view.color and columns and rows):
        return view
    right, bottom = left + columns + (left + columns < view.width), top + rows + (top + rows < view.height)
    left, top = left - (left > 0), top - (top > 0)
    rect = (left, top, right - left, bottom - top)
    return view if rect == view.rect else replace(view, rect=rect, unread=None)


def _unpadded(layer: Layer, padded: View, view: View) -> Layer:
    left, top, (columns, rows) = view.rect[0] - padded.rect[0], view.rect[1] - padded.rect[1], view.rect[2:]
    window = np.s_[top : top + rows, left : left + columns]
    rgb, depth, objects = (np.ascontiguousarray(a[window]) for a in (layer.rgb, layer.depth, layer.objects))
    return Layer(rgb=rgb, depth=depth, objects=objects)


def _cropped(layer: Layer, window: Window) -> Layer:
    return Layer(
        rgb=layer.rgb[window].copy(), depth=layer.depth[window].copy(), objects=layer.objects[window].copy()
    )
