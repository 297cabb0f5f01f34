"""The expected intrinsics and mounts: as a rig states them, or as the user's stack believes them.

Mounts are in the *robot* frame: the model's world frame, with the model frozen in its initial state. Without
a model, every body and site is at that frame's origin.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

import mujoco
import numpy as np

from tickcam.calib.calibration import Calibration
from tickcam.calib.camera import Camera, optics_of, resolve_cameras
from tickcam.calib.formats.load import load_calibration
from tickcam.calib.intrinsics import Intrinsics, at_size
from tickcam.calib.lidar import Lidar
from tickcam.calib.mount import mount_transform
from tickcam.calib.rig import Rig
from tickcam.errors import InputError, suggest
from tickcam.geometry import transforms
from tickcam.sim.model.loading import initial_state
from tickcam.sim.model.mjcf_cameras import T_mjcf_optical, mjcf_intrinsics
from tickcam.sim.model.names import find_id

BelievedLike = Rig | Mapping[str, Calibration] | str | os.PathLike[str]


@dataclass(kw_only=True)
class ExpectedCalibration:
    lenses: dict[str, Intrinsics] = field(default_factory=dict)
    mounts: dict[str, np.ndarray] = field(default_factory=dict)  # `T_robot_sensor`; a camera's is optical.
    notes: list[str] = field(default_factory=list)
    # Rig sensors with no match by name, while this calibration has an unmatched sensor of the same kind.
    unmatched: list[str] = field(default_factory=list)


class RobotFrames:
    """The poses of a model's bodies, sites and cameras in the robot frame."""

    def __init__(self, model: mujoco.MjModel | None) -> None:
        self.model = model
        if model is not None:
            self._data = initial_state(model)
            mujoco.mj_kinematics(model, self._data)

    def T_robot_parent(self, name: str, sensor: Camera | Lidar) -> np.ndarray:
        """Return the pose of the body or site that a sensor is mounted on, or of its camera in the model."""
        model = self.model
        label = f"{type(sensor).__name__} {name!r}"
        mjcf = sensor.mjcf if isinstance(sensor, Camera) else None
        if model is None:
            if mjcf is not None:
                raise InputError(f"{label} is the camera {mjcf!r} of a model; give that model.")
            return np.eye(4)
        pose: tuple[float, ...] = (*transforms.ORIGIN, *transforms.IDENTITY_QUAT)
        if mjcf is not None:
            index = find_id(model, "camera", mjcf, label)
            body = model.cam_bodyid[index]
            pose = (*model.cam_pos[index], *model.cam_quat[index])
        elif sensor.site is not None:
            index = find_id(model, "site", sensor.site, label)
            body = model.site_bodyid[index]
            pose = (*model.site_pos[index], *model.site_quat[index])
        else:
            body = 0 if sensor.body is None else find_id(model, "body", sensor.body, label)
        T_robot_body = transforms.transform_from_pose((*self._data.xpos[body], *self._data.xquat[body]))
        return T_robot_body @ transforms.transform_from_pose(pose)

    def has_relative_pose(self, first: Camera | Lidar, second: Camera | Lidar) -> bool:
        """Return whether the relative pose of two sensors' parents is known."""
        return self.model is not None or (first.body, first.site) == (second.body, second.site)


def expected_from_rig(rig: Rig, robot: RobotFrames) -> ExpectedCalibration:
    expected = ExpectedCalibration()
    for name, lidar in rig.lidars.items():
        expected.mounts[name] = robot.T_robot_parent(name, lidar) @ mount_transform(lidar)
    for name, camera in resolve_cameras(rig.cameras).items():
        T_robot_parent = robot.T_robot_parent(name, camera)
        label = f"Camera {name!r}"
        if robot.model is None or camera.mjcf is None:
            expected.lenses[name], T_mount_optical = optics_of(name, camera)
            expected.mounts[name] = T_robot_parent @ mount_transform(camera) @ T_mount_optical
        else:
            index = find_id(robot.model, "camera", camera.mjcf, label)
            expected.lenses[name] = mjcf_intrinsics(robot.model, index, camera.size, label)
            expected.mounts[name] = T_robot_parent @ T_mjcf_optical(camera)
    return expected


def expected_from_believed(
    believed: BelievedLike, rig: Rig, robot: RobotFrames, stated: ExpectedCalibration
) -> ExpectedCalibration:
    """Return what a second calibration says of the rig's sensors, under their names in the rig."""
    source = _read(believed, stated) if isinstance(believed, str | os.PathLike) else believed
    if isinstance(source, Rig):
        expected = _from_other_rig(source, rig, robot)
    elif isinstance(source, Mapping) and all(isinstance(each, Calibration) for each in source.values()):
        expected = _from_calibrations(source, rig, robot, stated)
    else:
        raise InputError(
            f"believed must be a path, a Rig or what load_calibration returns, not {believed!r}."
        )
    if len(expected.lenses) < len(source.cameras if isinstance(source, Rig) else source):
        expected.unmatched += [name for name in rig.cameras if name not in expected.lenses]
    if isinstance(source, Rig) and source.lidars.keys() - rig.lidars.keys():
        expected.unmatched += [name for name in rig.lidars if name not in source.lidars]
    for name, lens in stated.lenses.items():
        believed_lens = expected.lenses.get(name)
        if believed_lens is None:
            expected.notes.append(
                f"{name}: the believed calibration has no such camera, so it is not compared."
            )
        elif (believed_lens.width, believed_lens.height) != (lens.width, lens.height):
            expected.lenses[name] = at_size(believed_lens, (lens.width, lens.height))
            sizes = f"{believed_lens.width}x{believed_lens.height} to {lens.width}x{lens.height}"
            expected.notes.append(f"{name}: the believed lens is rescaled from {sizes}; your stack must too.")
    return expected


def _read(path: str | os.PathLike[str], stated: ExpectedCalibration) -> Rig | Mapping[str, Calibration]:
    """Load a file as a rig, or else as a calibration file."""
    try:
        return Rig.load(path)
    except InputError as error:
        rig_error = error
    sizes = {(lens.width, lens.height) for lens in stated.lenses.values()}
    errors = []
    for size in (None, *sizes) if len(sizes) == 1 else (None,):  # A file may state no size.
        try:
            return load_calibration(path, size=size)
        except InputError as error:
            errors.append(error)
    raise InputError(f"{errors[0]} Nor is it a rig: {rig_error}" if os.path.isfile(path) else str(errors[0]))


def _match_cameras(rig: Rig, names: list[str]) -> dict[str, str]:
    """Map the names of the rig's cameras to their names in the other calibration."""
    if len(rig.cameras) == len(names) == 1:
        return dict(zip(rig.cameras, names, strict=True))
    wanted = {
        name: name if name in names else str(camera.calibration_camera)
        for name, camera in rig.cameras.items()
    }
    matches = {name: other_name for name, other_name in wanted.items() if other_name in names}
    if matches:
        return matches
    raise InputError(
        "The believed calibration shares no camera's name with the rig; name the rig's cameras after its "
        f"own. {suggest(next(iter(rig.cameras)), names)}"
    )


def _from_other_rig(other: Rig, rig: Rig, robot: RobotFrames) -> ExpectedCalibration:
    other_expected = expected_from_rig(other, robot)
    cameras = _match_cameras(rig, list(other.cameras))
    lidars = {name: name for name in rig.lidars if name in other.lidars}
    expected = ExpectedCalibration()
    expected.lenses = {name: other_expected.lenses[other_name] for name, other_name in cameras.items()}
    for name, other_name in (cameras | lidars).items():
        sensor = (rig.cameras | rig.lidars)[name]
        other_sensor = (other.cameras | other.lidars)[other_name]
        if not robot.has_relative_pose(sensor, other_sensor):
            raise InputError(
                f"The two rigs mount {name!r} on different parts. To compare them, give the model."
            )
        expected.mounts[name] = other_expected.mounts[other_name]
    return expected


def _from_calibrations(
    cameras: Mapping[str, Calibration], rig: Rig, robot: RobotFrames, stated: ExpectedCalibration
) -> ExpectedCalibration:
    """A calibration file has no robot bodies, but may give its cameras' poses relative to each other."""
    matched = {name: cameras[other_name] for name, other_name in _match_cameras(rig, list(cameras)).items()}
    expected = ExpectedCalibration(lenses={name: each.intrinsics for name, each in matched.items()})
    placed = [(name, each.T_rig_camera) for name, each in matched.items() if each.T_rig_camera is not None]
    for name, T_rig_camera in placed[1:]:
        first, T_rig_first = placed[0]
        if robot.has_relative_pose(rig.cameras[first], rig.cameras[name]):
            expected.mounts[name] = stated.mounts[first] @ transforms.invert(T_rig_first) @ T_rig_camera
            expected.notes.append(f"{name}: the believed mount is the file's pose relative to {first}.")
    for name in matched:
        if name not in expected.mounts:
            expected.notes.append(
                f"{name}: only the believed lens is compared. To compare mounts, give a rig."
            )
    return expected
