"""A pose source of plain arrays. Run as a program, it drives the engine in a process without MuJoCo.

A cart with sensors drives along x towards a wall whose face is at x = 4.
"""

import pickle
import sys
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from msgspec.structs import replace

import tickcam
from tickcam.calib.lidars.patterns import SpinningPattern
from tickcam.calib.specs import CameraSpec, LidarSpec
from tickcam.geometry.transforms import transform_from_pose
from tickcam.pool.pool import open_client
from tickcam.runtime.engine import Engine
from tickcam.runtime.source import CompiledScene, ImuSpec, PoseSource, SensorMount
from tickcam.scene.world import Entity, Geom, Light, Material, World
from tickcam.sync.cadence import Clock

TIMESTEP_S = 0.01
TICKS = 10
WALL_X = 4.0
FACING_X = (0.5, -0.5, 0.5, -0.5)  # The rotation of an optical frame that looks along x.

# For each of three environments:
SPEEDS = np.array([1.0, 5.0, -3.0])
WALL_RGBA = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 1]], float)
LIGHT_DIFFUSE = np.array([[0.9] * 3, [0.6] * 3, [0.4] * 3])
MOUNT_X = np.array([0.0, 0.25, 1.0])  # Of each camera and lidar on the cart.


def rendered_specs(mount_x):
    common = {"entity": 1, "pos": (float(mount_x), 0.0, 0.0), "near_m": 0.1, "far_m": 20.0}
    lens = tickcam.Intrinsics(width=16, height=12, fx=12, fy=12, cx=7.5, cy=5.5)
    still = CameraSpec(name="still", quat_wxyz=FACING_X, intrinsics=lens, outputs=("rgb", "depth"), **common)
    pattern = SpinningPattern(elevations_deg=(-5.0, 5.0), columns=180)
    return [
        still,
        replace(still, name="rolling", readout_s=0.03),
        replace(still, name="noisy", noise=tickcam.CameraNoise()),
        LidarSpec(
            name="lidar", quat_wxyz=(1.0, 0, 0, 0), pattern=pattern, sweep_s=0.05, housing=(), **common
        ),
    ]


def compile_scene(like, environments):
    """The scene has the color, the light and the mounts of environment `like`."""
    clock = Clock(TIMESTEP_S)
    world = World(
        entities=(Entity(name="world"), Entity(name="cart")),
        geoms=(Geom(object=0, entity=0, shape="box", size=(0.5, 6, 6), pos=(WALL_X + 0.5, 0, 0)),),
        materials=(Material(rgba=tuple(WALL_RGBA[like].tolist()), specular=0.0),),
        lights=(Light(kind="directional", direction=(1, 0, 0), diffuse=tuple(LIGHT_DIFFUSE[like].tolist())),),
    )
    mounts = {}
    for spec in rendered_specs(MOUNT_X[like]):
        mounts[spec.name] = SensorMount(
            spec=spec,
            body=1,
            T_entity_sensor=transform_from_pose((*spec.pos, *spec.quat_wxyz)),
            period=Fraction(5),
            history_ticks=clock.ticks_in(spec.sweep_s if isinstance(spec, LidarSpec) else spec.readout_s),
            truth=True,
        )
    for name, noise in (("imu", None), ("noisy imu", tickcam.ImuNoise())):
        spec = ImuSpec(name=name, entity=1, period_s=5 * TIMESTEP_S, noise=noise)
        mounts[name] = SensorMount(spec=spec, body=1, T_entity_sensor=np.eye(4), period=Fraction(5))
    return CompiledScene(world=world, assets={}, mounts=mounts, clock=clock, environments=environments)


class ArraySource(PoseSource):
    def __init__(self, scene, speeds, overrides):
        self.scene = scene
        self.timer = SimpleNamespace(time=0.0)
        self.overrides = overrides
        self._speeds = speeds
        self._recorded = {}

    def poses(self):
        poses = np.zeros((len(self._speeds), 2, 7))
        poses[..., 3] = 1
        poses[:, 1, 0] = self._speeds * self.timer.time
        return poses

    def record(self, tick):
        self._recorded[tick] = self.poses()

    def earlier_poses(self, tick, ticks, instants_max, *, on_demand):
        return {each: self._recorded[each] for each in range(max(tick - ticks, 0), tick)}

    def read_imus(self, mounts, tick):
        """Each environment reads its speed on every axis, which tells them apart."""
        return [self._speeds[:, None, None] * np.ones((2, 3)) for _ in mounts]


def run(source, client):
    """Return each environment's samples by (name, tick)."""
    engine = Engine(source, client)
    samples = [{} for _ in range(source.scene.environments)]
    for tick in range(TICKS + 1):
        source.timer.time = tick * TIMESTEP_S
        if engine.record_if_idle():
            continue
        ready = engine.collect(engine.submit_tick() if tick else engine.submit_reset(seed=7))
        for environment, own in enumerate(samples):
            own.update({(name, tick): sample for name, sample in ready.all(environment)})
        ready.mark_returned()
    return samples


def main(path):
    overrides = {
        "geom_rgba": WALL_RGBA[:, None],
        "light_diffuse": LIGHT_DIFFUSE[:, None],
        "sensor_pose": np.array([[(*s.pos, *s.quat_wxyz) for s in rendered_specs(x)] for x in MOUNT_X]),
    }
    with open_client(0, mesh="cpu", splat="auto", timeout_s=120) as client:
        client.wait_for_workers()
        singles = [run(ArraySource(compile_scene(n, 1), SPEEDS[n : n + 1], {}), client)[0] for n in range(3)]
        captures = []  # The number in each of the batch's frames.
        prepare = client.prepare

        def counting_prepare(frame, scene):
            captures.append(len(frame.captures))
            return prepare(frame, scene)

        client.prepare = counting_prepare
        batch = run(ArraySource(compile_scene(0, 3), SPEEDS, overrides), client)
    results = {"singles": singles, "batch": batch, "captures": captures, "modules": list(sys.modules)}
    Path(path).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
