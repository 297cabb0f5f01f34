"""Composites a view's opaque geoms, splats, shadows and transparent geoms into one image."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tickcam.render.backend import (
    Edges,
    Glass,
    Layer,
    MeshBackend,
    MeshScene,
    Overrides,
    SplatBackend,
    SplatScene,
    View,
    apply_overrides,
)
from tickcam.render.kernels.jit import kernel
from tickcam.render.lighting.ambient import AmbientLight
from tickcam.render.lighting.shadow_resolve import NEIGHBOR_RADIUS_PX
from tickcam.render.lighting.shadows import Shadows, ShadowView, load_shadows
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

_FULL_COVERAGE = 256  # `Edges.shares` are fixed point, in 256ths of a pixel.
# A Gaussian centred nearer than this would smear over the whole image.
SPLAT_CLIP_M = 0.05

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Compositor:
    meshes: MeshScene
    splats: SplatScene | None
    shadows: Shadows | None = None
    ambient: AmbientLight | None = None
    # Loads the world with overrides built in. Set only where a back end does not take `View.overrides`.
    load_overridden: "Callable[[Overrides], Compositor] | None" = None

    def composite(self, views: Sequence[View], *, near_m: float | Sequence[float]) -> list[Layer]:
        """Return a layer for each view. `near_m` is that of each view's camera, or of all."""
        nears_m = near_m if isinstance(near_m, Sequence) else [near_m] * len(views)
        if self.load_overridden and any(view.overrides for view in views):
            return self._composite_by_environment(views, nears_m)
        margin = 1 + NEIGHBOR_RADIUS_PX if self.shadows else 1
        padded = [_padded(self._with_ambient(view), margin) for view in views]

        images = self.meshes.draw(padded)
        shadows = [self.shadows.for_view(view) if self.shadows and view.color else None for view in padded]
        for view, image, shadow in zip(padded, images, shadows, strict=True):
            if shadow:
                shadow.darken(view, image.opaque, splats=False)
        # Splats overwrite object ids, and antialiasing needs those of the meshes.
        edge_objects = [
            each.opaque.objects.take(each.edges.pixels) if each.edges else None for each in images
        ]

        splat_views = [
            replace(view, clip_m=max(view.clip_m, min(each, SPLAT_CLIP_M)))
            for view, each in zip(padded, nears_m, strict=True)
        ]
        for view, image in zip(padded, images, strict=True):
            if self.splats and view.unread is not None:  # At depth 0, the depth test skips every splat.
                image.opaque.depth.put(view.unread, 0)
        layers = self._add_splats(splat_views, [image.opaque for image in images], shadows)

        for index, (image, layer, objects) in enumerate(zip(images, layers, edge_objects, strict=True)):
            if image.edges and objects is not None:
                _blend_edges(layer, image.edges, objects)
            if image.glass is not None and image.glass.alpha.any():
                self._add_glass(splat_views[index], image.glass, layer, shadows[index])
        return list(map(_unpadded, layers, padded, views))

    def _composite_by_environment(self, views: Sequence[View], nears_m: Sequence[float]) -> list[Layer]:
        assert self.load_overridden
        groups: defaultdict[Overrides | None, list[int]] = defaultdict(list)
        for index, view in enumerate(views):
            groups[view.overrides].append(index)
        layers: dict[int, Layer] = {}
        for overrides, indices in groups.items():
            compositor = self.load_overridden(overrides) if overrides else self
            own_views = [replace(views[index], overrides=None) for index in indices]
            own_layers = compositor.composite(own_views, near_m=[nears_m[index] for index in indices])
            layers.update(zip(indices, own_layers, strict=True))
        return [layers[index] for index in range(len(views))]

    def _with_ambient(self, view: View) -> View:
        return replace(view, ambient=self.ambient.for_view(view)) if self.ambient and view.color else view

    def _add_splats(
        self, views: Sequence[View], layers: list[Layer], shadows: Sequence[ShadowView | None]
    ) -> list[Layer]:
        if not self.splats:
            return layers
        layers = self.splats.draw(views, layers)
        for view, layer, shadow in zip(views, layers, shadows, strict=True):
            if shadow:
                shadow.darken(view, layer, splats=True)
        return layers

    def _add_glass(self, view: View, glass: Glass, layer: Layer, shadow: ShadowView | None) -> None:
        """Blend the image without the glass and the image with the glass opaque, by the glass's alpha.

        That is exact with splats on both sides of it, and asks nothing more of a splat back end.
        """
        rows, columns = (np.flatnonzero(glass.alpha.any(axis=axis)).tolist() for axis in (1, 0))
        margin = NEIGHBOR_RADIUS_PX if shadow else 0
        left = max(columns[0] - margin, 0)
        top = max(rows[0] - margin, 0)
        window = np.s_[top : rows[-1] + 1 + margin, left : columns[-1] + 1 + margin]
        alpha = glass.alpha[window]
        rect = (view.rect[0] + left, view.rect[1] + top, alpha.shape[1], alpha.shape[0])
        part = replace(view, rect=rect, unread=None)
        (front,) = self._add_splats([part], [_cropped(glass.layer, window)], [shadow])
        covered = alpha > 0
        behind = layer.rgb[window][covered].astype(np.float32)
        layer.rgb[window][covered] = behind + alpha[covered, None] * (front.rgb[covered] - behind) + 0.5
        np.copyto(layer.depth[window], front.depth, where=covered)
        np.copyto(layer.objects[window], front.objects, where=covered)


def load_compositor(world: World, meshes: MeshBackend, splats: SplatBackend, assets: Assets) -> Compositor:
    def load_overridden(overrides: Overrides) -> Compositor:
        overridden, own_assets = apply_overrides(world, assets, overrides)
        return load_compositor(overridden, meshes, splats, own_assets)

    backends = (meshes, splats) if world.splats else (meshes,)
    supports_overrides = all(getattr(backend, "supports_overrides", False) for backend in backends)
    has_fixed_splat = any(splat.entity == 0 for splat in world.splats)
    return Compositor(
        meshes.load(world, assets),
        splats.load(world, assets) if world.splats else None,
        load_shadows(world, meshes, assets),
        AmbientLight(world, assets) if world.geoms and has_fixed_splat else None,
        None if supports_overrides else load_overridden,
    )


def _padded(view: View, margin: int) -> View:
    """Antialiasing and shadows read a pixel's neighbours, so grow the rectangle, within the image."""
    left, top, columns, rows = view.rect
    if not (view.color and columns and rows):
        return view
    right = max(min(left + columns + margin, view.width), left + columns)
    bottom = max(min(top + rows + margin, view.height), top + rows)
    left = min(max(left - margin, 0), left)
    top = min(max(top - margin, 0), top)
    rect = (left, top, right - left, bottom - top)
    return view if rect == view.rect else replace(view, rect=rect, unread=None)


def _unpadded(layer: Layer, padded: View, view: View) -> Layer:
    if padded.rect == view.rect:
        return layer
    left = view.rect[0] - padded.rect[0]
    top = view.rect[1] - padded.rect[1]
    columns, rows = view.rect[2:]
    window = np.s_[top : top + rows, left : left + columns]
    rgb, depth, objects = (np.ascontiguousarray(a[window]) for a in (layer.rgb, layer.depth, layer.objects))
    return Layer(rgb=rgb, depth=depth, objects=objects)


def _cropped(layer: Layer, window: Window) -> Layer:
    return Layer(
        rgb=layer.rgb[window].copy(), depth=layer.depth[window].copy(), objects=layer.objects[window].copy()
    )


def _blend_edges(layer: Layer, edges: Edges, mesh_objects: np.ndarray) -> None:
    """Antialias a layer in place, after its splats are drawn.

    Args:
        layer: The composited colours and objects.
        edges: What the mesh back end found for this layer.
        mesh_objects: (N,) int32, the objects at `edges.pixels` before the splats were drawn.
    """
    shares = np.ascontiguousarray(edges.shares, np.uint8).reshape(len(mesh_objects), 4)
    pixels = np.ascontiguousarray(edges.pixels, np.int32)
    _blend_edge_pixels(
        layer.rgb.reshape(-1, 3), layer.objects.ravel(), layer.rgb.shape[1], pixels, shares, mesh_objects
    )


@kernel
def _blend_edge_pixels(
    rgb: np.ndarray,  # (pixels, 3) uint8
    objects: np.ndarray,  # (pixels,) int32
    columns: int,
    pixels: np.ndarray,
    shares: np.ndarray,
    mesh_objects: np.ndarray,
) -> None:
    """All pixels are read before any is written, so their order does not matter."""
    blended = np.empty((len(pixels), 3), np.uint8)
    for edge in range(len(pixels)):
        pixel = pixels[edge]
        is_behind_splat = objects[pixel] != mesh_objects[edge]
        red = green = blue = _FULL_COVERAGE // 2  # Rounds to nearest.
        own_share = _FULL_COVERAGE
        for side, step in enumerate((-1, 1, -columns, columns)):
            neighbor = min(max(pixel + step, 0), len(objects) - 1)
            # Where one splat covers both sides, blending would only draw the hidden edge as a line of blur.
            is_hidden = is_behind_splat and objects[neighbor] == objects[pixel]
            share = shares[edge, side] * (not is_hidden)
            red += share * rgb[neighbor, 0]
            green += share * rgb[neighbor, 1]
            blue += share * rgb[neighbor, 2]
            own_share -= share
        blended[edge, 0] = (red + own_share * rgb[pixel, 0]) // _FULL_COVERAGE
        blended[edge, 1] = (green + own_share * rgb[pixel, 1]) // _FULL_COVERAGE
        blended[edge, 2] = (blue + own_share * rgb[pixel, 2]) // _FULL_COVERAGE
    for edge in range(len(pixels)):
        for channel in range(3):
            rgb[pixels[edge], channel] = blended[edge, channel]
