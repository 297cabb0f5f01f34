"""Converts between a rig and its records, which are resolved and so need no calibration files."""

from collections.abc import Mapping

from tickcam.calib.camera import Camera
from tickcam.calib.imu import Imu
from tickcam.calib.lidar import Lidar
from tickcam.calib.lidars.grid import LidarGrid
from tickcam.calib.rig import Rig, sensors_of
from tickcam.calib.specs import CameraSpec
from tickcam.recording import records
from tickcam.runtime.source import SensorMount
from tickcam.sync.messages import WorldManifest


def sensor_records(rig: Rig, mounts: Mapping[str, SensorMount]) -> dict[str, records.SensorRecord]:
    return {
        name: records.SensorRecord(
            body=mounts[name].body,
            T_entity_sensor=tuple(mounts[name].T_entity_sensor.ravel().tolist()),
            rate_hz=sensor.rate_hz,
            latency_s=0.0 if isinstance(sensor, Imu) else sensor.latency_s,
            truth=mounts[name].truth,
            imu_noise=sensor.noise if isinstance(sensor, Imu) else None,
        )
        for name, sensor in sensors_of(rig).items()
    }


def rebuild_rig(sensors: Mapping[str, records.SensorRecord], manifest: WorldManifest) -> Rig:
    """Return a rig with the recorded names, outputs and timing. Its poses and scan patterns are defaults."""
    specs = {spec.name: spec for spec in manifest.sensors}
    cameras = {}
    lidars = {}
    imus = {}
    for name, each in sensors.items():
        spec = specs.get(name)
        if isinstance(spec, CameraSpec):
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
