"""A world made ready for rays."""

from collections.abc import Callable, Sequence

import numpy as np

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.render.compositor import SPLAT_CLIP_M
from tickcam.render.height_grid import HeightGrid, height_grid
from tickcam.render.kernels.jit import f32
from tickcam.render.kernels.pointers import read_only
from tickcam.render.kernels.threads import run_tasks
from tickcam.render.mesh.appearance import OPAQUE_ALPHA
from tickcam.render.rays import gaussians, height_fields, trace_geoms, trace_splats, triangles
from tickcam.render.rays.bvh import Tree
from tickcam.render.rays.motion import Rays, follow
from tickcam.render.rays.ray_batch import RAYS_PER_TASK, RayHits, finish, none_within
from tickcam.render.rays.tlas import Instances, Part
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Material, World

_LUMINANCE = np.array([0.2126, 0.7152, 0.0722])  # Rec. 709.
_NO_ORIGINS = np.empty((0, 3), np.float32)
# A thread takes about as long to wake as this many of the cheapest rays take to cast.
_RAYS_PER_THREAD = 4 * RAYS_PER_TASK


def _tree(assets: Assets, digest: str, build: Callable[[Arrays], Tree | None]) -> Tree | None:
    return assets.derived(build, [digest], lambda: build(assets.arrays(digest)))


def _mesh_tree(assets: Assets, digest: str) -> tuple[Tree | None, HeightGrid | None]:
    """Return the tree of a mesh, or the tree and the grid of a height field."""

    def build() -> tuple[Tree | None, HeightGrid | None]:
        stored = assets.stored_arrays(digest)
        if not is_height_field(stored):
            return triangles.build(stored), None
        grid = height_grid(digest, assets)
        return height_fields.build(grid), grid

    return assets.derived("mesh tree", [digest], build)


def _mean_color(texture: Arrays) -> np.ndarray:
    rows = texture["pixels"].reshape(-1, *texture["pixels"].shape[2:])
    return rows.sum(axis=0, dtype=np.uint32).mean(axis=0)[:3] / (255 * len(rows))


def _albedo(material: Material, assets: Assets) -> np.ndarray:
    albedo = _LUMINANCE * material.rgba[:3]
    if material.texture:
        digest = material.texture.asset
        albedo *= assets.derived(_mean_color, [digest], lambda: _mean_color(assets.arrays(digest)))
    return albedo


def _geom_parts(world: World, assets: Assets) -> list[Part]:
    """Glass comes last, so that it wins a tie with an opaque geom, as it does in a camera."""
    albedos = [_albedo(material, assets) for material in world.materials]
    parts = []
    for geom in sorted(world.geoms, key=lambda geom: world.materials[geom.material].rgba[3] < OPAQUE_ALPHA):
        if geom.shape != "mesh":
            parts.append(Part(geom, albedos[geom.material], None))
        elif geom.mesh:
            tree, grid = _mesh_tree(assets, geom.mesh)
            if tree:
                parts.append(Part(geom, albedos[geom.material], tree, grid))
    return parts


def _splat_parts(world: World, assets: Assets) -> list[Part]:
    trees = [(splat, _tree(assets, splat.asset, gaussians.build)) for splat in world.splats]
    return [Part(splat, _LUMINANCE * splat.tint, tree) for splat, tree in trees if tree]


class RayScene:
    """Each asset's tree is built once and kept with the assets, so the next world that uses it is cheap."""

    def __init__(self, world: World, assets: Assets) -> None:
        self._entities = len(world.entities)
        for source in world.geoms + world.splats:
            self._check_entity(source.entity, f"Object {source.object}")
        # Geoms go first, since each hit shortens the costlier search through the splats.
        self._passes = (
            (trace_geoms.cast, Instances(_geom_parts(world, assets))),
            (trace_splats.cast, Instances(_splat_parts(world, assets))),
        )

    def _check_entity(self, entity: int, owner: str) -> None:
        if not 0 <= entity < self._entities:
            raise InputError(
                f"{owner} rides on entity {entity}, but the world has {self._entities} entities."
            )

    def _check_motion(self, motion: transforms.Motion) -> None:
        knots = len(motion.times_s)
        if not knots or motion.poses.shape != (knots, self._entities, 7):
            raise InputError(
                f"A cast needs the poses of all {self._entities} entities at one time or more, "
                f"but got poses of shape {motion.poses.shape} for {knots} times."
            )

    def cast(
        self,
        *,
        entity: int,
        T_entity_sensor: np.ndarray,
        directions: np.ndarray,
        times_s: np.ndarray,
        motion: transforms.Motion,
        near_m: float,
        far_m: float,
        ignored: Sequence[int] = (),
        origins: np.ndarray | None = None,
    ) -> RayHits:
        """Fire each ray from where the sensor was at its time, at the world as it was then.

        `directions` (unit) and `origins` are (rays, 3) in the sensor's frame, and `times_s` is on the clock
        of `motion`. Rays pass through the `ignored` objects. A surface nearer than `near_m` blocks its ray.
        """
        self._check_entity(entity, "The sensor")
        self._check_motion(motion)
        count = len(times_s)
        shapes = [np.shape(array) for array in (times_s, directions, origins) if array is not None]
        if shapes != [(count,), (count, 3), (count, 3)][: len(shapes)]:
            raise InputError(f"Each ray needs one time, one direction and one origin or none, not {shapes}.")
        tracks, sensor = follow(motion, entity, T_entity_sensor)
        rays = Rays(
            sensor,
            read_only(directions, np.float32),
            read_only(_NO_ORIGINS if origins is None else origins, np.float32),
            read_only(times_s, np.float32),
            f32(min(near_m, SPLAT_CLIP_M)),
        )
        hits = none_within(far_m, count)
        for kernel, instances in self._passes:
            if len(instances):
                stage = instances.stage(tracks, ignored)
                run_tasks(kernel, rays, tracks, stage, hits, threads_max=1 + count // _RAYS_PER_THREAD)
        finish(hits, float(near_m))
        return hits
