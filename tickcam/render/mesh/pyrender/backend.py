"""The `pyrender` mesh back end: loads a world, and draws batches of views with OpenGL."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from tickcam.errors import InputError
from tickcam.render.backend import MeshImage, View
from tickcam.render.lod.meshes import allowed_error_rad
from tickcam.render.mesh.deforming import DeformingMeshCache
from tickcam.render.mesh.pyrender.context import GlContext
from tickcam.render.mesh.pyrender.passes import GlRenderPasses
from tickcam.render.mesh.pyrender.resources import GlMesh, VertexIndexer
from tickcam.render.mesh.pyrender.scene_tables import (
    GlSceneTables,
    build_tables,
    override_tables,
    transform_and_cull,
)
from tickcam.render.mesh.supersampling import (
    finer_error_rad,
    finer_view,
    load_kernel,
    resolve_samples,
    samples_per_side,
)
from tickcam.render.mesh.validation import check_view, count_entities_used
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import World


class PyrenderMeshes:
    version = "5"
    supports_overrides = True
    supports_reflections = True

    def __init__(self) -> None:
        self._context = GlContext()
        self.hardware = self._context.renderer
        self._deforming = DeformingMeshCache[GlMesh]()
        with self._context.current():
            self._passes = GlRenderPasses(self._context)

    def load(self, world: World, assets: Assets) -> "PyrenderScene":
        return PyrenderScene(world, assets, self._context, self._passes, self._deforming)


class PyrenderScene:
    def __init__(
        self,
        world: World,
        assets: Assets,
        context: GlContext,
        passes: GlRenderPasses,
        deforming: DeformingMeshCache[GlMesh],
    ) -> None:
        self._world = world
        self._context = context
        self._passes = passes
        with context.current():
            self._tables = build_tables(context, world, assets)
        self._entities_used = count_entities_used(world)
        self._deforming = deforming
        self._indexers = defaultdict[int, VertexIndexer](VertexIndexer)  # By geom.
        if self._tables.is_detailed.any():
            load_kernel()

    def draw(self, views: Sequence[View]) -> list[MeshImage]:
        for view in views:
            self._check(view)
        with self._context.current():
            meshes = self._deforming.prepare(self, views, self._upload_mesh)
            images = []
            for overrides, group in itertools.groupby(views, lambda view: view.overrides):
                tables = self._tables
                if overrides:
                    tables = override_tables(tables, self._world, overrides, meshes[overrides])
                images += [self._draw_view(tables, view) for view in group]
            return images

    def _draw_view(self, tables: GlSceneTables, view: View) -> MeshImage:
        draw_list = transform_and_cull(tables, view, allowed_error_rad(view))
        image = self._passes.draw(draw_list, view)
        if samples_per_side(view) == 1 or not any(tables.draw_calls[n].levels for n in draw_list.opaque):
            return image
        finer = finer_view(view, view.rect)
        finer_list = transform_and_cull(tables, finer, finer_error_rad(view))
        samples = self._passes.draw_opaque(finer_list, finer)
        return resolve_samples(view, image, view.rect, samples, tables.is_detailed)

    def _upload_mesh(self, geom: int, arrays: Arrays) -> GlMesh:
        return GlMesh(self._context, arrays, self._indexers[geom])

    def _check(self, view: View) -> None:
        left, top, columns, rows = view.rect
        if max(view.width, view.height) > self._context.side_max:
            raise InputError(
                f"An image of {view.width} by {view.height} is past {self._context.renderer}'s limit of "
                f'{self._context.side_max} a side. Make it smaller, or choose mesh="cpu".'
            )
        if min(view.rect) < 0 or left + columns > view.width or top + rows > view.height:
            raise InputError(f"The rectangle {view.rect} leaves its image of {view.width} by {view.height}.")
        check_view(view, self._world, self._entities_used)
