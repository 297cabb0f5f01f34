"""Plans the images of a batch on the host, and draws them all into one buffer after one upload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from tickcam.errors import InputError
from tickcam.render.kernels.jit import kernel
from tickcam.render.mesh.appearance import OPAQUE_ALPHA
from tickcam.render.mesh.pyrender.buffers import (
    ALIGNMENT,
    GlBuffer,
    GlHeap,
    GlScratch,
    Span,
    Upload,
    UploadBuffer,
    aligned,
)
from tickcam.render.mesh.pyrender.context import GlContext, gl, unchecked
from tickcam.render.mesh.pyrender.depth_tables import DepthTables, build_depth_tables
from tickcam.render.mesh.pyrender.programs import GlProgram, Stage
from tickcam.render.mesh.pyrender.scene_tables import GlSceneTables
from tickcam.render.mesh.pyrender.tables import (
    BINDINGS,
    MESH_UNIT,
    PLANE_DTYPES,
    STRUCTS,
    TEXTURE_UNIT,
    VISIBILITY_BYTES,
    Plane,
)
from tickcam.render.mesh.pyrender.view_tables import ShadedTables, SplatLight, build_view_tables
from tickcam.render.view_batch import ViewBatch

_ROW_BYTES_MAX = max(row.itemsize for row in STRUCTS.values())
_LAYER: tuple[Plane, ...] = ("rgb", "depth", "objects")
_EDGES: tuple[Plane, ...] = ("shares", "fragments", "fragment_depths")
_GLASS: tuple[Plane, ...] = ("glass_rgb", "glass_depth", "glass_objects", "glass_alpha")


class GlPass(NamedTuple):
    """As many consecutive views as one storage block has room for, which is nearly always all."""

    tables: ShadedTables | DepthTables
    pixels: Span  # Of the image. It starts on a multiple of ALIGNMENT, at or before the first view.


@dataclass(frozen=True, kw_only=True)
class PlannedImage:
    """The views of one scene, and where their planes will lie in a buffer of `size` bytes."""

    scene: GlSceneTables
    passes: list[GlPass]
    first_pixels: np.ndarray  # (V + 1,) int64. It ends with the number of pixels.
    plane_starts: dict[Plane, int]
    size: int

    @property
    def pixel_count(self) -> int:
        return int(self.first_pixels[-1])


def plan_image(
    scene: GlSceneTables, batch: ViewBatch, light: SplatLight | None, context: GlContext
) -> PlannedImage:
    """Without `light`, the image has only the depth of the opaque geoms."""
    first_pixels = _first_pixels(batch.rects)
    rows_per_view = max(scene.geom_rows.shape[1], len(scene.lights))
    passes = []
    for numbers in _split_views(first_pixels, rows_per_view, context):
        start, skipped = divmod(int(first_pixels[numbers.start]), ALIGNMENT)
        pixels = Span(start * ALIGNMENT, int(first_pixels[numbers.stop]) - start * ALIGNMENT)
        if light is None:
            passes.append(GlPass(build_depth_tables(scene, batch, numbers, skipped), pixels))
        else:
            passes.append(GlPass(build_view_tables(scene, batch, numbers, light, skipped), pixels))
    plane_starts = {}
    size = 0
    for plane in ("depth",) if light is None else _shaded_planes(scene, batch, passes):
        plane_starts[plane] = size
        size += aligned(int(first_pixels[-1]) * PLANE_DTYPES[plane].itemsize)
    return PlannedImage(
        scene=scene, passes=passes, first_pixels=first_pixels, plane_starts=plane_starts, size=size
    )


@kernel
def _first_pixels(rects: np.ndarray) -> np.ndarray:
    first_pixels = np.zeros(len(rects) + 1, np.int64)
    for view in range(len(rects)):
        first_pixels[view + 1] = first_pixels[view] + rects[view, 2] * rects[view, 3]
    return first_pixels


def _split_views(first_pixels: np.ndarray, rows_per_view: int, context: GlContext) -> Iterator[range]:
    pixels_max = context.block_bytes_max // VISIBILITY_BYTES - 2 * ALIGNMENT
    views_max = max(context.block_bytes_max // (_ROW_BYTES_MAX * rows_per_view), 1)
    start = 0
    while start < len(first_pixels) - 1:
        stop = int(first_pixels.searchsorted(first_pixels[start] + pixels_max, "right")) - 1
        if stop == start:
            pixels = first_pixels[start + 1] - first_pixels[start]
            raise InputError(
                f"A view of {pixels:,} pixels is past {context.renderer}'s limit of {pixels_max:,}. Make it "
                'smaller, or choose mesh="cpu".'
            )
        stop = min(stop, start + views_max)
        yield range(start, stop)
        start = stop


def _shaded_planes(scene: GlSceneTables, batch: ViewBatch, passes: list[GlPass]) -> tuple[Plane, ...]:
    planes = _LAYER
    if scene.has_texture_in_own_pass:
        planes += ("texture_rgb",)
    if batch.color.any():
        planes += _EDGES
    has_glass = any(isinstance(each.tables, ShadedTables) and each.tables.glass_count for each in passes)
    if _has_transparent(batch.environments.geom_rgba) or has_glass:  # Or a plane's back.
        planes += _GLASS
    return planes


@kernel
def _has_transparent(geom_rgba: np.ndarray) -> bool:
    is_transparent = False
    for environment in range(geom_rgba.shape[0]):
        for geom in range(geom_rgba.shape[1]):
            is_transparent |= 0 < geom_rgba[environment, geom, 3] < OPAQUE_ALPHA
    return is_transparent


class GlRenderer:
    """The programs and buffers that all scenes share. The context must be current for every call."""

    def __init__(self, context: GlContext) -> None:
        # All are compiled here, so that a driver that refuses one does so before the worker reports ready.
        self._programs = {stage: GlProgram(stage) for stage in get_args(Stage)}
        self.mesh_heap = GlHeap(context, MESH_UNIT, "meshes")
        self.texture_heap = GlHeap(context, TEXTURE_UNIT, "textures")
        self._uploaded = UploadBuffer(context)
        self._metal_texels = GlScratch(context)
        self._visibility = GlScratch(context)
        self._output = GlScratch(context)

    def send(self, upload: Upload) -> None:
        """Send an upload, and with it the meshes and textures that are not yet on the GPU."""
        staged = [(heap, heap.stage(upload)) for heap in (self.mesh_heap, self.texture_heap)]
        self._uploaded.send(upload)
        for heap, runs in staged:
            heap.store(self._uploaded, runs)

    def metal_buffer(self, size: int) -> GlBuffer:
        """Return the buffer that the caller fills with environment maps before `draw`."""
        return self._metal_texels.at_least(size)

    def draw(self, images: Sequence[PlannedImage], metal_spans: Sequence[Span]) -> GlBuffer:
        """Return a buffer that holds the images one after the other, until the next call.

        `metal_spans` are the texels of each image in `metal_buffer`.
        """
        output = self._output.at_least(sum(image.size for image in images))
        upload = Upload()
        table_spans = [
            [_stage_tables(upload, image.scene, each.tables) for each in image.passes] for image in images
        ]
        self.send(upload)
        start = 0
        for image, spans, metal_span in zip(images, table_spans, metal_spans, strict=True):
            if metal_span.size:
                self.metal_buffer(0).bind(BINDINGS["metal_texels"], metal_span)
            for each, own_spans in zip(image.passes, spans, strict=True):
                if each.tables.tiles:
                    for name, span in own_spans.items():
                        self._uploaded.bind(BINDINGS[name], span)
                    _bind_planes(output, start, image, each.pixels)
                    self._run_stages(image, each)
            start += image.size
        unchecked.glMemoryBarrier(gl.GL_ALL_BARRIER_BITS)
        return output

    def release_scratch(self) -> None:
        """Give back the memory that earlier batches needed."""
        for scratch in (self._metal_texels, self._visibility, self._output):
            scratch.release()

    def _run_stages(self, image: PlannedImage, each: GlPass) -> None:
        tiles = each.tables.tiles
        if isinstance(each.tables, DepthTables):
            self._programs["depth"].run(tiles)
            return
        visibility = Span(0, each.pixels.size * VISIBILITY_BYTES)
        self._visibility.at_least(visibility.size).bind(BINDINGS["visibility"], visibility)
        self._programs["opaque"].run(tiles)
        if "shares" in image.plane_starts:
            self._programs["silhouettes"].run(tiles)
        if each.tables.sample_groups:
            self._programs["supersampling"].run(each.tables.sample_groups)
        if "glass_alpha" in image.plane_starts:
            self._programs["glass"].run(tiles)


def _stage_tables(
    upload: Upload, scene: GlSceneTables, tables: ShadedTables | DepthTables
) -> dict[str, Span]:
    named = {"views": tables.views, "instances": tables.instances, "geoms": scene.geoms}
    if isinstance(tables, DepthTables):
        named["levels"] = scene.levels
    else:
        named |= {"appearances": tables.appearances, "lights": tables.lights}
    return {name: upload.add(table) for name, table in named.items() if table.size}


def _bind_planes(output: GlBuffer, image_start: int, image: PlannedImage, pixels: Span) -> None:
    for plane, start in image.plane_starts.items():
        pixel_bytes = PLANE_DTYPES[plane].itemsize
        span = Span(image_start + start + pixels.start * pixel_bytes, aligned(pixels.size * pixel_bytes))
        output.bind(BINDINGS[plane], span)
