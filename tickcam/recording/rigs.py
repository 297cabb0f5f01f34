"""A rig as a recording holds it: resolved, so that it needs none of its calibration files."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from tickcam.calib.camera import Camera
from tickcam.calib.imu import Imu
from tickcam.calib.lidar import Lidar
from tickcam.calib.lidars.grid import LidarGrid
from tickcam.calib.rig import Rig, sensors_of
from tickcam.calib.specs import CameraSpec, LidarSpec
from tickcam.recording import records
from tickcam.runtime.source import ImuSpec, SensorMount
from tickcam.sim.poses.housing import housing_of
from tickcam.sim.poses.source import MujocoSource
from tickcam.sync.messages import WorldManifest


def sensor_records(binding: MujocoSource) -> dict[str, records.SensorRecord]:
    return {
        name: records.SensorRecord(
            body=binding.mounts[name].body,
            T_entity_sensor=tuple(binding.mounts[name].T_entity_sensor.ravel().tolist()),
            rate_hz=sensor.rate_hz,
            latency_s=0.0 if isinstance(sensor, Imu) else sensor.latency_s,
            truth=binding.mounts[name].truth,
            imu_noise=sensor.noise if isinstance(sensor, Imu) else None,
        )
        for name, sensor in sensors_of(binding.sources.rig).items()
    }


def rebuild_rig(sensors: Mapping[str, records.SensorRecord], manifest: WorldManifest) -> Rig:
    """Return a rig with the recorded names, outputs and timing. `recorded_mounts` has the rest."""
    specs = {spec.name: spec for spec in manifest.sensors}
    cameras, lidars, imus = {}, {}, {}
    for name, each in sensors.items():
        if isinstance(spec := specs.get(name), CameraSpec):
            cameras[name] = Camera(
                intrinsics=spec.intrinsics,
                outputs=spec.outputs,
                readout_s=spec.readout_s,
                rate_hz=each.rate_hz,
                latency_s=each.latency_s,
            )
        elif spec:
            lidars[name] = Lidar(pattern=LidarGrid(), rate_hz=each.rate_hz, latency_s=each.latency_s)
        else:
            imus[name] = Imu(rate_hz=each.rate_hz, noise=each.imu_noise)
    return Rig(cameras=cameras, lidars=lidars, imus=imus)


def recorded_mounts(
    binding: MujocoSource,
    sensors: Mapping[str, records.SensorRecord],
    manifest: WorldManifest,
    *,
    is_new_scene: bool,
) -> dict[str, SensorMount]:
    """Turn the mounts of a `likeness` into the recorded ones, in the binding's scene."""
    specs, mounts = {spec.name: spec for spec in manifest.sensors}, {}
    for name, mount in binding.mounts.items():
        each, spec = sensors[name], specs.get(name, mount.spec)
        if isinstance(spec, ImuSpec):
            spec = dataclasses.replace(spec, entity=each.body)
        elif isinstance(spec, LidarSpec) and is_new_scene:
            housing = housing_of(binding.sources.model, binding.appearance, each.body, np.array(spec.pos))
            spec = replace(spec, housing=housing)
        T_entity_sensor = np.reshape(each.T_entity_sensor, (4, 4))
        mounts[name] = dataclasses.replace(
            mount, spec=spec, body=each.body, T_entity_sensor=T_entity_sensor, truth=each.truth
        )
    return mounts
