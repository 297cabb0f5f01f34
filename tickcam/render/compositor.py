"""Composites a view's opaque geoms, splats, shadows and transparent geoms into one image."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tickcam.render.backend import (
    Edges,
    Glass,
    Layer,
    MeshBackend,
    MeshImage,
    MeshScene,
    Overrides,
    SplatBackend,
    SplatScene,
    View,
    apply_overrides,
)
from tickcam.render.kernels.jit import f32, i64, kernel
from tickcam.render.kernels.threads import run_calls
from tickcam.render.lighting.ambient import AmbientLight, load_ambient_light
from tickcam.render.lighting.reflections import Reflections, load_reflections
from tickcam.render.lighting.shadow_receivers import NEIGHBOR_RADIUS_PX
from tickcam.render.lighting.shadows import ShadowBatch, Shadows, ShadowTarget, load_shadows
from tickcam.render.splat.inputs import SPLAT_CLIP_M
from tickcam.render.view_batch import ViewBatch
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

if TYPE_CHECKING:
    from tickcam.render.surface.camera import SurfaceScene

FULL_COVERAGE = 256  # `Edges.shares` are fixed point, in 256ths of a pixel.
_NO_FRAGMENTS = np.empty((0, 4), np.uint8), np.empty(0, np.float32)

Window = tuple[slice, slice]
LayerArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # A layer's rgb, depth and objects, for kernels.


@dataclass(frozen=True)
class Compositor:
    meshes: MeshScene
    splats: SplatScene | None
    shadows: Shadows | None = None
    ambient: AmbientLight | None = None
    reflections: Reflections | None = None
    # Loads the world with overrides built in. Set only where a back end does not take `View.overrides`.
    load_overridden: "Callable[[Overrides], Compositor] | None" = None
    # Without them, depth, objects and the occlusion of geoms are the Gaussians' own.
    surfaces: "SurfaceScene | None" = None

    def for_color_only(self) -> "Compositor":
        """Return a compositor of the same colours, for a caller who reads neither depth nor objects."""
        return replace(self, surfaces=None) if self.surfaces and not self.surfaces.has_geoms else self

    def composite(self, views: Sequence[View], *, near_m: float | Sequence[float]) -> list[Layer]:
        """Return a layer for each view. `near_m` is that of each view's camera, or of all."""
        nears_m = near_m if isinstance(near_m, Sequence) else [near_m] * len(views)
        if self.load_overridden and any(view.overrides for view in views):
            return self._composite_by_environment(views, nears_m)
        margin = 1 + NEIGHBOR_RADIUS_PX if self.shadows else 1
        padded = self._with_ambient([_padded(view, margin) for view in views])

        images = self.meshes.draw(padded)
        _mask_unread(padded, images)
        shadows = self.shadows.for_views(padded) if self.shadows else None
        targets = [ShadowTarget(number, padded[number], image.opaque) for number, image in enumerate(images)]
        if shadows:
            shadows.darken([each for each in targets if not images[each.number].is_empty], splats=False)
        # Splats overwrite object ids, and antialiasing needs those of the meshes.
        edge_objects = [
            each.opaque.objects.take(each.edges.pixels) if each.edges else None for each in images
        ]

        layers = self._add_splats(targets, nears_m, shadows)
        for image, layer, objects in zip(images, layers, edge_objects, strict=True):
            if image.edges and objects is not None:
                _blend_edges(layer, image.edges, objects)
        glasses = {number: image.glass for number, image in enumerate(images) if image.glass is not None}
        self._add_glass(glasses, padded, layers, nears_m, shadows)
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

    def _with_ambient(self, views: list[View]) -> list[View]:
        if not (self.ambient and any(view.color for view in views)):
            return views
        batch = ViewBatch.of_views(views, self.ambient.as_loaded)
        ambient = self.ambient.for_batch(batch)
        reflections = self.reflections.for_batch(batch, ambient) if self.reflections else [{}] * len(views)
        return [
            replace(view, ambient=light, reflections=maps) if view.color else view
            for view, light, maps in zip(views, ambient, reflections, strict=True)
        ]

    def _add_splats(
        self, targets: list[ShadowTarget], nears_m: Sequence[float], shadows: ShadowBatch | None
    ) -> list[Layer]:
        layers = [target.layer for target in targets]
        if not (self.splats and targets):
            return layers
        views = [_with_splat_clip(target.view, nears_m[target.number]) for target in targets]
        if self.surfaces:
            geom_clips_m = [target.view.clip_m for target in targets]
            layers = self.surfaces.draw(self.splats, views, layers, geom_clips_m)
        else:
            layers = self.splats.draw(views, layers)
        if shadows:
            drawn = zip(targets, layers, strict=True)
            shadows.darken(
                [ShadowTarget(each.number, each.view, layer) for each, layer in drawn], splats=True
            )
        return layers

    def _add_glass(
        self,
        glasses: dict[int, Glass],
        views: Sequence[View],
        layers: Sequence[Layer],
        nears_m: Sequence[float],
        shadows: ShadowBatch | None,
    ) -> None:
        """Blend the image without the glass and the image with the glass opaque, by the glass's alpha.

        That is exact with splats on both sides of it, and asks nothing more of a splat back end.
        """
        margin = NEIGHBOR_RADIUS_PX if shadows else 0
        candidates = [
            _glass_target(number, views[number], glass, margin) for number, glass in glasses.items()
        ]
        targets = [target for target in candidates if target]
        fronts = self._add_splats(targets, nears_m, shadows)
        for (number, part, _), front in zip(targets, fronts, strict=True):
            left = part.rect[0] - views[number].rect[0]
            top = part.rect[1] - views[number].rect[1]
            _blend_glass(_arrays(layers[number]), _arrays(front), glasses[number].alpha, left, top)


def load_compositor(world: World, meshes: MeshBackend, splats: SplatBackend, assets: Assets) -> Compositor:
    def load_overridden(overrides: Overrides) -> Compositor:
        overridden, own_assets = apply_overrides(world, assets, overrides)
        return load_compositor(overridden, meshes, splats, own_assets)

    backends = (meshes, splats) if world.splats else (meshes,)
    supports_overrides = all(getattr(backend, "supports_overrides", False) for backend in backends)
    _load_glass_kernels()
    return Compositor(
        meshes.load(world, assets),
        splats.load(world, assets) if world.splats else None,
        load_shadows(world, meshes, assets),
        load_ambient_light(world, assets),
        load_reflections(world, assets) if getattr(meshes, "supports_reflections", False) else None,
        None if supports_overrides else load_overridden,
        surfaces=_load_surfaces(world, assets) if world.splats else None,
    )


def _load_surfaces(world: World, assets: Assets) -> "SurfaceScene | None":
    from tickcam.render.surface.camera import SurfaceScene  # A world of geoms need not load it.

    surfaces = SurfaceScene(world, assets)
    return None if surfaces.is_all_unfused else surfaces


def _load_glass_kernels() -> None:
    """Compile now: no glass may be in view during warm-up, and no later frame should wait."""
    alpha = np.empty((0, 0), np.float32)
    layer = np.empty((0, 0, 3), np.uint8), alpha, np.empty((0, 0), np.int32)
    _covered_bounds(alpha)
    _blend_glass(layer, layer, alpha, 0, 0)


def _mask_unread(views: Sequence[View], images: Sequence[MeshImage]) -> None:
    """At depth 0, a pixel gets neither shadows nor splats."""
    puts = [
        functools.partial(image.opaque.depth.put, view.unread, 0)
        for view, image in zip(views, images, strict=True)
        if view.unread is not None and len(view.unread)
    ]
    run_calls(puts)


def _padded(view: View, margin: int) -> View:
    """Antialiasing and shadows read a pixel's neighbours, so grow the rectangle, within the image.

    A lens's sub-view, which is one that has `unread`, already has a border that is never sampled.
    """
    left, top, columns, rows = view.rect
    if view.unread is not None or not (view.color and columns and rows):
        return view
    right = max(min(left + columns + margin, view.width), left + columns)
    bottom = max(min(top + rows + margin, view.height), top + rows)
    left = min(max(left - margin, 0), left)
    top = min(max(top - margin, 0), top)
    rect = (left, top, right - left, bottom - top)
    return view if rect == view.rect else replace(view, rect=rect)


def _unpadded(layer: Layer, padded: View, view: View) -> Layer:
    if padded.rect == view.rect:
        return layer
    left = view.rect[0] - padded.rect[0]
    top = view.rect[1] - padded.rect[1]
    columns, rows = view.rect[2:]
    return _cropped(layer, np.s_[top : top + rows, left : left + columns])


def _cropped(layer: Layer, window: Window) -> Layer:
    """Whole rows are not copied."""
    rgb, depth, objects = (np.ascontiguousarray(array[window]) for array in _arrays(layer))
    return Layer(rgb=rgb, depth=depth, objects=objects)


def _arrays(layer: Layer) -> LayerArrays:
    return layer.rgb, layer.depth, layer.objects


def _with_splat_clip(view: View, near_m: float) -> View:
    clip_m = min(near_m, SPLAT_CLIP_M)
    return replace(view, clip_m=clip_m) if clip_m > view.clip_m else view


def _glass_target(number: int, view: View, glass: Glass, margin: int) -> ShadowTarget | None:
    """Return the glass's own layer, cropped to the pixels that it covers and a margin, or None for none."""
    left, top, right, bottom = _covered_bounds(glass.alpha)
    if left >= right:
        return None
    left = max(left - margin, 0)
    top = max(top - margin, 0)
    layer = _cropped(glass.layer, np.s_[top : bottom + margin, left : right + margin])
    rows, columns = layer.depth.shape
    rect = (view.rect[0] + left, view.rect[1] + top, columns, rows)
    return ShadowTarget(number, replace(view, rect=rect, unread=None), layer)


@kernel
def _covered_bounds(alpha: np.ndarray) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the pixels above 0. Right and bottom are exclusive."""
    rows, columns = alpha.shape
    left, top, right, bottom = columns, rows, 0, 0
    for row in range(rows):
        is_covered = False
        for column in range(columns):
            is_covered |= alpha[row, column] > 0
        if not is_covered:
            continue
        top = min(top, row)
        bottom = row + 1
        for column in range(left):
            if alpha[row, column] > 0:
                left = column
                break
        for column in range(columns - 1, right - 1, -1):
            if alpha[row, column] > 0:
                right = column + 1
                break
    return left, top, right, bottom


@kernel
def _blend_glass(layer: LayerArrays, front: LayerArrays, alpha: np.ndarray, left: int, top: int) -> None:
    """Blend `front`, which starts at (left, top) of the layer, into it by the glass's alpha."""
    rgb, depth, objects = layer
    front_rgb, front_depth, front_objects = front
    for row in range(front_depth.shape[0]):
        for column in range(front_depth.shape[1]):
            y = top + row
            x = left + column
            if alpha[y, x] > 0:
                for channel in range(3):
                    behind = f32(rgb[y, x, channel])
                    blended = behind + alpha[y, x] * (f32(front_rgb[row, column, channel]) - behind)
                    rgb[y, x, channel] = int(blended + f32(0.5))
                depth[y, x] = front_depth[row, column]
                objects[y, x] = front_objects[row, column]


def _blend_edges(layer: Layer, edges: Edges, mesh_objects: np.ndarray) -> None:
    """Antialias a layer in place, after its splats are drawn.

    Args:
        layer: The composited colours and objects.
        edges: What the mesh back end found for this layer.
        mesh_objects: (N,) int32, the objects at `edges.pixels` before the splats were drawn.
    """
    shares = np.ascontiguousarray(edges.shares, np.uint8).reshape(len(mesh_objects), 4)
    pixels = np.ascontiguousarray(edges.pixels, np.int32)
    fragments = _NO_FRAGMENTS
    if edges.fragments is not None:
        colors = np.ascontiguousarray(edges.fragments, np.uint8).reshape(len(pixels), 4)
        fragments = colors, np.ascontiguousarray(edges.fragment_depths, np.float32).reshape(len(pixels))
    flat = layer.rgb.reshape(-1, 3), layer.depth.ravel(), layer.objects.ravel()
    _blend_edge_pixels(*flat, layer.rgb.shape[1], pixels, shares, *fragments, mesh_objects)


@kernel
def _blend_edge_pixels(
    rgb: np.ndarray,  # (pixels, 3) uint8
    depth: np.ndarray,  # (pixels,) float32
    objects: np.ndarray,  # (pixels,) int32
    columns: int,
    pixels: np.ndarray,
    shares: np.ndarray,
    fragments: np.ndarray,  # Empty if there are none.
    fragment_depths: np.ndarray,
    mesh_objects: np.ndarray,
) -> None:
    """All pixels are read before any is written, so their order does not matter."""
    blended = np.empty((len(pixels), 3), np.uint8)
    for edge in range(len(pixels)):
        pixel = pixels[edge]
        is_behind_splat = objects[pixel] != mesh_objects[edge]
        red = green = blue = FULL_COVERAGE // 2  # Rounds to nearest.
        own_share = FULL_COVERAGE
        for side, step in enumerate((-1, 1, -columns, columns)):
            neighbor = min(max(pixel + step, 0), len(objects) - 1)
            # Where one splat covers both sides, blending would only draw the hidden edge as a line of blur.
            is_hidden = is_behind_splat and objects[neighbor] == objects[pixel]
            share = shares[edge, side] * (not is_hidden)
            red += share * rgb[neighbor, 0]
            green += share * rgb[neighbor, 1]
            blue += share * rgb[neighbor, 2]
            own_share -= share
        if len(fragments) and not (is_behind_splat and depth[pixel] < fragment_depths[edge]):
            share = i64(fragments[edge, 3])
            red += share * fragments[edge, 0]
            green += share * fragments[edge, 1]
            blue += share * fragments[edge, 2]
            own_share -= share
        blended[edge, 0] = (red + own_share * rgb[pixel, 0]) // FULL_COVERAGE
        blended[edge, 1] = (green + own_share * rgb[pixel, 1]) // FULL_COVERAGE
        blended[edge, 2] = (blue + own_share * rgb[pixel, 2]) // FULL_COVERAGE
    for edge in range(len(pixels)):
        for channel in range(3):
            rgb[pixels[edge], channel] = blended[edge, channel]
