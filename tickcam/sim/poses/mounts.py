"""Resolves a rig against a model."""

import mujoco
import numpy as np

from tickcam.calib.camera import Camera, optics_of, rectification_of
from tickcam.calib.imu import Imu
from tickcam.calib.lidar import Lidar, lidar_model
from tickcam.calib.mount import MountedSensor, mount_transform
from tickcam.calib.specs import CameraSpec, LidarSpec, SensorSpec
from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.runtime.source import SAMPLES_DELAYED_MAX, ImuSpec, SensorMount
from tickcam.sim.model.mjcf_cameras import T_mjcf_optical, mjcf_intrinsics, near_clip_m
from tickcam.sim.model.names import find_id
from tickcam.sim.poses.housing import housing_of
from tickcam.sim.visuals.geoms import local_pose
from tickcam.sim.visuals.visual_scene import VisualScene
from tickcam.sync.cadence import Clock

DEFAULT_SWEEP_S = 0.1  # For a lidar with no rate.


def mount_sensor(
    name: str,
    sensor: Camera | Lidar | Imu,
    model: mujoco.MjModel,
    appearance: VisualScene,
    clock: Clock,
    truth: bool,
) -> SensorMount:
    who = f"{type(sensor).__name__} {name!r}"
    period = None if sensor.rate_hz is None else clock.period(name, sensor.rate_hz)
    if isinstance(sensor, Imu):
        body, T_body_sensor = placement(sensor, model, who)
        imu = ImuSpec(
            name=name, entity=body, period_s=float(period or 1) * clock.timestep_s, noise=sensor.noise
        )
        return SensorMount(spec=imu, body=body, T_entity_sensor=T_body_sensor, period=period, truth=truth)
    if sensor.latency_s * (sensor.rate_hz or 0) > SAMPLES_DELAYED_MAX:
        raise InputError(
            f"{who} has a latency of over {SAMPLES_DELAYED_MAX} periods; latency_s is in seconds."
        )
    spec: SensorSpec
    if isinstance(sensor, Camera):
        body, spec = _camera(name, sensor, model, appearance, who)
    else:
        body, spec = _lidar(name, sensor, model, appearance, who)
    return SensorMount(
        spec=spec,
        body=body,
        T_entity_sensor=transforms.transform_from_pose((*spec.pos, *spec.quat_wxyz)),
        period=period,
        latency_ticks=clock.ticks_in(sensor.latency_s),
        history_ticks=clock.ticks_in(spec.sweep_s if isinstance(spec, LidarSpec) else spec.readout_s),
        truth=truth,
    )


def placement(sensor: MountedSensor, model: mujoco.MjModel, who: str) -> tuple[int, np.ndarray]:
    """Return the sensor's body and `T_body_mount`."""
    if sensor.site is None:
        return 0 if sensor.body is None else find_id(model, "body", sensor.body, who), mount_transform(sensor)
    site = find_id(model, "site", sensor.site, who)
    T_body_site = transforms.transform_from_pose(local_pose(model, "site", site))
    return int(model.site_bodyid[site]), T_body_site @ mount_transform(sensor)


def _camera(
    name: str, camera: Camera, model: mujoco.MjModel, appearance: VisualScene, who: str
) -> tuple[int, CameraSpec]:
    if camera.mjcf is None:
        body, T = placement(camera, model, who)
        entity, (intrinsics, T_mount_optical) = body, optics_of(name, camera)
    else:
        index = find_id(model, "camera", camera.mjcf, who)
        entity = body = int(model.cam_bodyid[index])
        T = transforms.transform_from_pose((*model.cam_pos[index], *model.cam_quat[index]))
        if (tracker := appearance.entities.of_camera(index)) is not None:
            entity, T = tracker, np.eye(4)
        intrinsics, T_mount_optical = mjcf_intrinsics(model, index, camera.size, who), T_mjcf_optical(camera)
    T_entity_optical = T @ T_mount_optical
    return body, CameraSpec(
        name=name,
        entity=entity,
        pos=tuple(T_entity_optical[:3, 3].tolist()),
        quat_wxyz=transforms.quat_from_rotation(T_entity_optical[:3, :3]),
        near_m=camera.near_m,
        far_m=camera.far_m,
        intrinsics=intrinsics,
        outputs=camera.outputs,
        readout_s=camera.readout_s,
        gains=tuple(np.multiply(camera.white_balance, 2**camera.exposure_ev).tolist()),
        noise=camera.noise,
        rectification=rectification_of(camera),
        clip_m=None if camera.mjcf is None else near_clip_m(model),
    )


def _lidar(
    name: str, lidar: Lidar, model: mujoco.MjModel, appearance: VisualScene, who: str
) -> tuple[int, LidarSpec]:
    body, T_body_sensor = placement(lidar, model, who)
    device = lidar_model(lidar)
    return body, LidarSpec(
        name=name,
        entity=body,
        pos=tuple(T_body_sensor[:3, 3].tolist()),
        quat_wxyz=transforms.quat_from_rotation(T_body_sensor[:3, :3]),
        near_m=device.near_m,
        far_m=device.far_m,
        pattern=device.pattern,
        sweep_s=1 / lidar.rate_hz if lidar.rate_hz else DEFAULT_SWEEP_S,
        housing=housing_of(model, appearance, body, T_body_sensor[:3, 3]),
        noise=lidar.noise,
    )
