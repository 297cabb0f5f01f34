"""The `pyrender` mesh back end: loads a world, and draws batches of views with OpenGL's compute shaders."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tickcam.errors import GpuMemoryError, InputError
from tickcam.render.backend import NO_AMBIENT, Edges, Glass, Layer, MeshImage, View
from tickcam.render.mesh.deforming import DeformingMeshCache
from tickcam.render.mesh.pyrender.buffers import Span, Upload
from tickcam.render.mesh.pyrender.context import GlContext
from tickcam.render.mesh.pyrender.passes import GlRenderer, PlannedImage, plan_image
from tickcam.render.mesh.pyrender.resources import GlMesh, build_mesh
from tickcam.render.mesh.pyrender.scene_tables import build_tables, with_deforming
from tickcam.render.mesh.pyrender.tables import PLANE_DTYPES, Plane
from tickcam.render.mesh.pyrender.view_tables import SplatLight
from tickcam.render.mesh.validation import check_view, count_entities_used
from tickcam.render.view_batch import EnvironmentBatch, ViewBatch
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

_SIDE_MAX = 1 << 20  # Shaders hold pixel coordinates in float32.


class PyrenderMeshes:
    version = "6"
    supports_overrides = True
    supports_reflections = True

    def __init__(self, gpu_index: int = 0) -> None:
        self.context = GlContext(gpu_index)
        self.hardware = self.context.renderer
        self.deforming = DeformingMeshCache[GlMesh]()
        with self.context.current():
            self.renderer = GlRenderer(self.context)

    def load(self, world: World, assets: Assets) -> "PyrenderScene":
        return PyrenderScene(self, world, assets)

    @contextlib.contextmanager
    def drawing(self) -> Iterator[GlRenderer]:
        """Make the context current. If memory runs out, give back what a smaller batch will not need."""
        try:
            with self.context.current():
                yield self.renderer
        except GpuMemoryError:
            with self.context.current():
                self.renderer.release_scratch()
                self.context.delete_unused()
            raise


class PyrenderScene:
    def __init__(self, backend: PyrenderMeshes, world: World, assets: Assets) -> None:
        self._backend = backend
        self._world = world
        self._entities_used = count_entities_used(world)
        self._as_loaded = EnvironmentBatch.of_world(world)
        with backend.drawing() as renderer:
            self._tables = build_tables(world, assets, renderer.mesh_heap, renderer.texture_heap)
            renderer.send(Upload())

    def plan(self, batch: ViewBatch, light: SplatLight | None) -> PlannedImage:
        """Transform and cull, with no call to OpenGL. Without `light`, the image has only depth."""
        self._check_shapes(batch, light)
        tables = self._tables
        if any(batch.environments.meshes):
            build = functools.partial(build_mesh, self._backend.renderer.mesh_heap)
            meshes = self._backend.deforming.prepare(self, batch.environments.meshes, build)
            tables = with_deforming(tables, self._world, meshes)
        return plan_image(tables, batch, light, self._backend.context)

    def draw(self, views: Sequence[View]) -> list[MeshImage]:
        for view in views:
            self._check(view)
        if not views:
            return []
        batch = ViewBatch.of_views(views, self._as_loaded)
        light, texels = _splat_light(views, len(self._world.geoms))
        with self._backend.drawing() as renderer:
            image = self.plan(batch, light)
            metal_span = Span(0, texels.nbytes)
            if texels.size:
                renderer.metal_buffer(texels.nbytes).write(metal_span, texels.ctypes.data)
            content = np.empty(image.size, np.uint8)
            renderer.draw([image], [metal_span]).read(Span(0, image.size), content.ctypes.data)
        planes = {
            plane: np.frombuffer(content.data, PLANE_DTYPES[plane], image.pixel_count, start)
            for plane, start in image.plane_starts.items()
        }
        rows = (row for each in image.passes for row in each.tables.views)
        return [
            _mesh_image(view, row, {plane: values[start:end] for plane, values in planes.items()})
            for view, row, start, end in zip(
                views, rows, image.first_pixels, image.first_pixels[1:], strict=False
            )
        ]

    def _check(self, view: View) -> None:
        left, top, columns, rows = view.rect
        if max(view.width, view.height) > _SIDE_MAX:
            raise InputError(
                f"An image of {view.width} by {view.height} is past the limit of {_SIDE_MAX} a side."
            )
        if min(view.rect) < 0 or left + columns > view.width or top + rows > view.height:
            raise InputError(f"The rectangle {view.rect} leaves its image of {view.width} by {view.height}.")
        check_view(view, self._world, self._entities_used)

    def _check_shapes(self, batch: ViewBatch, light: SplatLight | None) -> None:
        """Refuse a batch that was made for another world, since kernels check no bounds."""
        geoms = len(self._world.geoms)
        environments = batch.environments
        fits = (
            environments.geom_rgba.shape[1] == geoms
            and environments.lights.shape[1] == len(self._world.lights)
            and batch.T_world_entities.shape[1] >= self._entities_used
            and all(table.shape[:2] == (len(batch), geoms) for table in light or () if len(table))
        )
        if not fits:
            raise InputError(
                f"A batch of views must have values for the world's {geoms} geoms, {len(self._world.lights)} "
                f"lights and {self._entities_used} entities."
            )


def _splat_light(views: Sequence[View], geoms: int) -> tuple[SplatLight, np.ndarray]:
    """Return the views' ambient light and reflections, and the (T, 3) texels of their environment maps."""
    light = SplatLight()
    shape = len(views), geoms
    if any(view.ambient is not None for view in views):
        light = light._replace(ambient=np.empty((*shape, 4, 4), np.float32))
        for own, view in zip(light.ambient, views, strict=True):
            own[:] = NO_AMBIENT if view.ambient is None else view.ambient
    places = [(number, geom) for number, view in enumerate(views) for geom in view.reflections]
    if not places:
        return light, np.empty((0, 3), np.float32)
    reflections = [each for view in views for each in view.reflections.values()]
    sides = np.array([len(each.environment) for each in reflections])
    light = SplatLight(light.ambient, np.zeros(shape, np.float32), *np.zeros((2, *shape), np.int32))
    metals = tuple(np.transpose(places))
    light.metal_weights[metals] = [each.weight for each in reflections]
    light.first_texels[metals] = np.cumsum(sides**2) - sides**2
    light.map_sides[metals] = sides
    return light, np.concatenate([each.environment.reshape(-1, 3) for each in reflections])


def _mesh_image(view: View, row: np.void, planes: dict[Plane, np.ndarray]) -> MeshImage:
    """`row` is the view's VIEW, and `planes` hold its pixels alone."""
    _, _, columns, rows = view.rect

    def picture(plane: Plane) -> np.ndarray:
        return planes[plane].reshape(rows, columns, *planes[plane].shape[1:])

    glass = None
    if row["glass_count"]:
        layer = Layer(
            rgb=picture("glass_rgb"), depth=picture("glass_depth"), objects=picture("glass_objects")
        )
        glass = Glass(layer=layer, alpha=picture("glass_alpha"))
    return MeshImage(
        opaque=Layer(rgb=picture("rgb"), depth=picture("depth"), objects=picture("objects")),
        glass=glass,
        edges=_edges(planes) if view.color else None,
        is_empty=not (row["opaque_count"] or row["glass_count"]),
    )


def _edges(planes: dict[Plane, np.ndarray]) -> Edges:
    shares = planes["shares"]
    fragments = planes["fragments"]
    pixels = np.flatnonzero(shares.view(np.uint32) | fragments.view(np.uint32))
    return Edges(
        pixels=pixels.astype(np.int32),
        shares=shares[pixels],
        fragments=fragments[pixels],
        fragment_depths=planes["fragment_depths"][pixels],
    )
