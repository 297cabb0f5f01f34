"""Makes one picture of a view's opaque geoms, see-through geoms and splats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tickcam.render.backend import Glass, Layer, MeshBackend, MeshScene, SplatBackend, SplatScene, View
from tickcam.render.lighting.ambient import AmbientLight
from tickcam.render.lighting.shadow_resolve import NEIGHBOR_RADIUS_PX
from tickcam.render.lighting.shadows import Shadows, ShadowView, load_shadows
from tickcam.render.mesh.antialiasing import blend_edges
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

# A Gaussian centred nearer than this would smear over the whole image.
SPLAT_CLIP_M = 0.05

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Compositor:
    meshes: MeshScene
    splats: SplatScene | None
    shadows: Shadows | None = None
    ambient: AmbientLight | None = None

    def composite(self, views: Sequence[View], *, near_m: float | Sequence[float]) -> list[Layer]:
        """`near_m` is that of each view's camera, or of all."""
        padded = [_padded(self._lit(view), 1 + NEIGHBOR_RADIUS_PX if self.shadows else 1) for view in views]
        images = self.meshes.draw(padded)
        shades = [self.shadows.for_view(view) if self.shadows and view.color else None for view in padded]
        for view, image, shade in zip(padded, images, shades, strict=True):
            if shade:
                shade.darken(view, image.opaque, splats=False)
        at_edges = [
            image.opaque.objects.take(image.edges.pixels) if image.edges else None for image in images
        ]
        for view, image in zip(padded, images, strict=True):
            if self.splats and view.unread is not None:  # Behind a wall at depth 0, no splat is worked on.
                image.opaque.depth.put(view.unread, 0)
        nears_m = near_m if isinstance(near_m, Sequence) else [near_m] * len(views)
        splat_views = [
            replace(view, clip_m=max(view.clip_m, min(each, SPLAT_CLIP_M)))
            for view, each in zip(padded, nears_m, strict=True)
        ]
        layers = self._add_splats(splat_views, [image.opaque for image in images], shades)
        for view, image, layer, mesh_objects, shade in zip(
            splat_views, images, layers, at_edges, shades, strict=True
        ):
            if image.edges and mesh_objects is not None:
                blend_edges(layer, image.edges, mesh_objects)
            if image.glass is not None and image.glass.alpha.any():
                self._add_glass(view, image.glass, layer, shade)
        return list(map(_unpadded, layers, padded, views))

    def _lit(self, view: View) -> View:
        return replace(view, ambient=self.ambient.for_view(view)) if self.ambient and view.color else view

    def _add_splats(
        self, views: Sequence[View], layers: list[Layer], shades: Sequence[ShadowView | None]
    ) -> list[Layer]:
        if not self.splats:
            return layers
        layers = self.splats.draw(views, layers)
        for view, layer, shade in zip(views, layers, shades, strict=True):
            if shade:
                shade.darken(view, layer, splats=True)
        return layers

    def _add_glass(self, view: View, glass: Glass, layer: Layer, shade: ShadowView | None) -> None:
        """Mix the picture without the glass and the picture with the glass opaque, by the glass's alpha.

        That is exact with splats on both sides of it, and asks nothing more of a splat back end.
        """
        rows, columns = (np.flatnonzero(glass.alpha.any(axis=axis)).tolist() for axis in (1, 0))
        reach = NEIGHBOR_RADIUS_PX if shade else 0
        left, top = max(columns[0] - reach, 0), max(rows[0] - reach, 0)
        window = np.s_[top : rows[-1] + 1 + reach, left : columns[-1] + 1 + reach]
        alpha = glass.alpha[window]
        rect = (view.rect[0] + left, view.rect[1] + top, alpha.shape[1], alpha.shape[0])
        part = replace(view, rect=rect, unread=None)
        (front,) = self._add_splats([part], [_cropped(glass.layer, window)], [shade])
        covered = alpha > 0
        behind = layer.rgb[window][covered].astype(np.float32)
        layer.rgb[window][covered] = behind + alpha[covered, None] * (front.rgb[covered] - behind) + 0.5
        np.copyto(layer.depth[window], front.depth, where=covered)
        np.copyto(layer.objects[window], front.objects, where=covered)


def load_compositor(world: World, meshes: MeshBackend, splats: SplatBackend, assets: Assets) -> Compositor:
    has_room = any(splat.entity == 0 for splat in world.splats)
    return Compositor(
        meshes.load(world, assets),
        splats.load(world, assets) if world.splats else None,
        load_shadows(world, meshes, assets),
        AmbientLight(world, assets) if world.geoms and has_room else None,
    )


def _padded(view: View, margin: int) -> View:
    """Edges and shadows read a pixel's neighbours, so draw those too, as far as the image has them."""
    left, top, columns, rows = view.rect
    if not (view.color and columns and rows):
        return view
    right = max(min(left + columns + margin, view.width), left + columns)
    bottom = max(min(top + rows + margin, view.height), top + rows)
    left, top = min(max(left - margin, 0), left), min(max(top - margin, 0), top)
    rect = (left, top, right - left, bottom - top)
    return view if rect == view.rect else replace(view, rect=rect, unread=None)


def _unpadded(layer: Layer, padded: View, view: View) -> Layer:
    if padded.rect == view.rect:
        return layer
    left, top, (columns, rows) = view.rect[0] - padded.rect[0], view.rect[1] - padded.rect[1], view.rect[2:]
    window = np.s_[top : top + rows, left : left + columns]
    rgb, depth, objects = (np.ascontiguousarray(a[window]) for a in (layer.rgb, layer.depth, layer.objects))
    return Layer(rgb=rgb, depth=depth, objects=objects)


def _cropped(layer: Layer, window: Window) -> Layer:
    return Layer(
        rgb=layer.rgb[window].copy(), depth=layer.depth[window].copy(), objects=layer.objects[window].copy()
    )
