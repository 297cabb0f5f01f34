"""Rays at the Go2 against `mj_multiRay` and Embree, a BVH refit against a rebuild, and moving lidars."""

import sys
from collections.abc import Callable, Iterator

import mujoco
import numpy as np

import tickcam
from benchmarks import workloads
from benchmarks.measure import Row, faster, race
from tickcam.geometry import transforms
from tickcam.render.rays import RayScene
from tickcam.render.rays.mesh_bvh import DeformingBvh, build_mesh
from tickcam.scene.assets import Assets
from tickcam.sim.visuals.assets import ModelAssetCache
from tickcam.sim.visuals.visual_scene import read_visual_scene

ORIGIN = np.array([0.4, 0, 0.3])
FAR_M = 100.0
CLOTH_SIDE = 129


def _embree(model: mujoco.MjModel, data: mujoco.MjData) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a caster on one BVH of all visible triangles. It is built once, so nothing in it can move."""
    try:
        from embreex import mesh_construction, rtcore_scene
    except ImportError:
        sys.exit("This benchmark needs embreex; `make bench` installs it.")
    triangles = []
    for geom in np.flatnonzero(model.geom_group < 3):
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE:
            corners = FAR_M * np.array([[(-4, -2, 0), (4, -2, 0), (0, 4, 0)]])  # It covers all within range.
        else:
            mesh = model.mesh(model.geom_dataid[geom])
            faces = model.mesh_face[mesh.faceadr[0] :][: mesh.facenum[0]]
            corners = model.mesh_vert[mesh.vertadr[0] + faces]
        triangles.append(corners @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])
    scene = rtcore_scene.EmbreeScene()
    mesh_construction.TriangleMesh(scene, np.concatenate(triangles).astype(np.float32))

    def cast(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        origins = np.broadcast_to(origin.astype(np.float32), directions.shape)
        ranges_m = scene.run(origins, directions, query="DISTANCE")
        return np.where(ranges_m < FAR_M, ranges_m, np.inf)

    return cast


def _sweep() -> Iterator[Row]:
    model, data = workloads.with_eye(workloads.GO2)
    mujoco.mj_forward(model, data)
    up, around = np.meshgrid(np.radians(np.linspace(-23, 23, 32)), np.arange(1024) * 2 * np.pi / 1024)
    rays = np.dstack([np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]).reshape(-1, 3)
    visuals = read_visual_scene(model, tickcam.Scene(), ModelAssetCache())
    scene = RayScene(visuals.world, Assets(visuals.assets.__getitem__))
    motion = transforms.Motion(np.zeros(1), visuals.entities.poses(data)[None])
    directions = rays.astype(np.float32)
    times_s = np.zeros(len(rays), np.float32)
    groups = np.array([1, 1, 1, 0, 0, 0], np.uint8)
    geoms = np.empty(len(rays), np.int32)
    ranges = np.empty(len(rays))

    def origin(frame: int) -> np.ndarray:
        return ORIGIN + 0.01 * np.sin(frame * np.array([0.31, 0.23, 0.17]))

    def ours(frame: int) -> np.ndarray:
        T_world_sensor = transforms.transform_from_pose((*origin(frame), *transforms.IDENTITY_QUAT))
        sweep = {"directions": directions, "times_s": times_s, "motion": motion}
        return scene.cast(entity=0, T_entity_sensor=T_world_sensor, near_m=0, far_m=FAR_M, **sweep).ranges_m

    def theirs(frame: int) -> np.ndarray:
        mujoco.mj_multiRay(
            model, data, origin(frame), rays.ravel(), groups, True, -1, geoms, ranges, None, len(rays), FAR_M
        )
        return ranges

    cast_in_embree = _embree(model, data)

    def embree(frame: int) -> np.ndarray:
        return cast_in_embree(origin(frame), directions)

    for peer, expected in (("mj_multiRay", np.where(theirs(0) < 0, np.inf, ranges)), ("Embree", embree(0))):
        if np.isclose(ours(0), expected, rtol=0, atol=1e-3).mean() < 0.999:
            sys.exit(f"tickcam and {peer} found different ranges.")
    ours_s, theirs_s, embree_s = race(ours, theirs, embree)
    yield faster("Lidar: 32,768 rays at the Go2", ours_s, "`mj_multiRay`", theirs_s, 10)
    yield faster("The same", ours_s, "Embree on one thread", embree_s)


def _refit() -> Row:
    """Update the BVH of a waving cloth, as each scan of a flex does."""
    x, y = np.reshape(np.meshgrid(*[np.linspace(-1, 1, CLOTH_SIDE)] * 2), (2, -1))
    grid = np.arange(CLOTH_SIDE**2, dtype=np.int32).reshape(CLOTH_SIDE, CLOTH_SIDE)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    heights = [0.2 * np.sin(4 * x + phase) * np.cos(3 * y - phase) for phase in np.linspace(0, 2 * np.pi, 30)]
    shapes = [{"vertices": np.column_stack([x, y, z]).astype(np.float32), "faces": faces} for z in heights]
    deforming = DeformingBvh()

    def refit(frame: int) -> object:
        return deforming.update(shapes[frame % len(shapes)])

    def rebuild(frame: int) -> object:
        return build_mesh(shapes[frame % len(shapes)])

    refit_s, rebuild_s = race(refit, rebuild)
    return faster(
        f"Lidar: a BVH refit for a cloth of {len(faces):,} triangles", refit_s, "a rebuild", rebuild_s
    )


def _in_kitchen(preset: str, at_least: float | None) -> Row:
    kitchen = workloads.SPLATS["kitchen"]
    model, data = workloads.with_eye()
    rig = tickcam.Rig(lidars={"top": tickcam.Lidar(body="eye", preset=preset)})
    with tickcam.attach(model, data, rig, scene=kitchen.scene) as sensors:
        sensors.reset()

        def sweep(frame: int) -> None:
            """Walk through the middle of the room for the 50 steps of one sweep."""
            for step in range(50):
                data.mocap_pos[0] = 0.3 * np.sin(frame / 5 + step / 250), 0.3, 1.0
                mujoco.mj_step(model, data)
                sensors.tick()

        (ours_s,) = race(sweep)
    return faster(f"Lidar: a moving `{preset}` in the kitchen", ours_s, "real time", 0.1, at_least)


def rows() -> Iterator[Row]:
    yield from _sweep()
    yield _refit()
    yield _in_kitchen("velodyne-vlp16", None)
    yield _in_kitchen("livox-mid360", 3)
