"""Finds the stereo pairs among calibrated cameras, places them, and rectifies them."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tickcam.calib.calibration import Calibration
from tickcam.calib.rectification import Rectification, T_rectified_camera, is_stereo_pair, rectify_pair
from tickcam.errors import InputError
from tickcam.geometry import transforms

# Calibration tools measure a baseline in the unit of the board's squares, which is often the millimetre.
BASELINE_PLAUSIBLE_MAX_M = 2.0
# How closely a file's R and P must describe a pair to be published as they are. In metres and radians.
POSE_TOLERANCE = 1e-4


class MountedCalibration(NamedTuple):
    calibration: Calibration
    parent: Hashable = None  # Only cameras with one parent keep their relative pose.
    T_parent_mount: np.ndarray = np.eye(4)  # With the axes of an optical frame.

    def T_parent_camera(self) -> np.ndarray:
        offset = self.calibration.T_first_camera
        return self.T_parent_mount if offset is None else self.T_parent_mount @ offset

    def shares_mount_with(self, other: "MountedCalibration") -> bool:
        return self.parent == other.parent and np.allclose(self.T_parent_mount, other.T_parent_mount)


def find_stereo_pairs(cameras: Mapping[str, MountedCalibration]) -> dict[str, Calibration]:
    """Return the cameras that belong to a stereo pair, each placed and with its rectification."""
    found: dict[str, Calibration] = {}
    for first, second in _stated_pairs(cameras):
        placed = _placed_by_projection(second, cameras[first], cameras[second])
        found[first], found[second] = _rectified(cameras[first], placed)
    # Of the other cameras that a file places, neighbours of one size on one mount are a pair.
    groups: dict[Hashable, list[str]] = {}
    for name, camera in cameras.items():
        if name not in found and _has_extrinsics(camera.calibration):
            mount = tuple(camera.T_parent_mount.round(9).flat)
            groups.setdefault((camera.parent, mount, _size(camera.calibration)), []).append(name)
    for names in groups.values():
        for first, second in itertools.pairwise(names):
            if first not in found and is_stereo_pair(_T_first_second(cameras[first], cameras[second])):
                found[first], found[second] = _rectified(cameras[first], cameras[second])
    return found


def _size(camera: Calibration) -> tuple[int, int]:
    return camera.intrinsics.width, camera.intrinsics.height


def _has_extrinsics(camera: Calibration) -> bool:
    return camera.T_rig_camera is not None or camera.T_first_camera is not None


def _T_first_second(first: MountedCalibration, second: MountedCalibration) -> np.ndarray:
    return transforms.invert(first.T_parent_camera()) @ second.T_parent_camera()


def _stated(camera: Calibration) -> Rectification:
    assert camera.rectification is not None
    return camera.rectification


def _has_same_projection(first: Calibration, second: Calibration) -> bool:
    """The two P of a pair share their focal lengths. They are compared in image widths and heights."""
    focals = [np.take(_stated(each).P, (0, 5)) / _size(each) for each in (first, second)]
    return bool(np.allclose(focals[0], focals[1], rtol=1e-6))


def _stated_pairs(cameras: Mapping[str, MountedCalibration]) -> Iterator[tuple[str, str]]:
    """Yield each camera whose P has an offset, after the camera that the offset is from."""
    has_offset = {
        name: any(camera.calibration.rectification.P[3::4])
        for name, camera in cameras.items()
        if camera.calibration.rectification
    }
    free = [name for name in has_offset if not has_offset[name]]
    for second in filter(has_offset.__getitem__, has_offset):
        likeness = {name: _likeness(cameras[name], cameras[second]) for name in free}
        first = max(likeness, key=likeness.__getitem__, default=None)
        if first is not None and any(likeness[first]):
            free.remove(first)
            yield first, second


def _likeness(first: MountedCalibration, second: MountedCalibration) -> tuple[bool, bool, bool]:
    """Return the signs that two cameras with R and P are a pair, the strongest first."""
    if first.parent != second.parent:
        return False, False, False
    return (
        _states_rectification(first.calibration, second.calibration, _T_first_second(first, second)),
        _has_same_projection(first.calibration, second.calibration),
        first.shares_mount_with(second),
    )


def _T_stated(first: Calibration, second: Calibration) -> np.ndarray:
    return transforms.invert(T_rectified_camera(_stated(first))) @ T_rectified_camera(_stated(second))


def _placed_by_projection(
    name: str, first: MountedCalibration, second: MountedCalibration
) -> MountedCalibration:
    """Place the second camera as R and P say, unless it has extrinsics or a mount of its own."""
    if _has_extrinsics(second.calibration) or not first.shares_mount_with(second):
        return second
    T_first_second = _T_stated(first.calibration, second.calibration)
    if (baseline_m := np.linalg.norm(T_first_second[:3, 3])) > BASELINE_PLAUSIBLE_MAX_M:
        raise InputError(
            f"The projection matrix of {name!r} puts it {baseline_m:g} m from its pair. Its last column must "
            "be -fx times the baseline in metres. If it is, give each camera its own file and mount."
        )
    return second._replace(calibration=dataclasses.replace(second.calibration, T_first_camera=T_first_second))


def _states_rectification(first: Calibration, second: Calibration, T_first_second: np.ndarray) -> bool:
    """Say whether the two have R and P that are true of this pose, with the offset where ROS wants it."""
    if first.rectification is None or second.rectification is None:
        return False
    offset = second.rectification.P[3::4]
    return (
        min(offset) < 0
        and max(offset) == 0
        and not any(first.rectification.P[3::4])
        and _has_same_projection(first, second)
        and np.allclose(_T_stated(first, second), T_first_second, rtol=0, atol=POSE_TOLERANCE)
    )


def _rectified(first: MountedCalibration, second: MountedCalibration) -> tuple[Calibration, Calibration]:
    one, other = first.calibration, second.calibration
    T_first_second = _T_first_second(first, second)
    rectifications: tuple[Rectification | None, Rectification | None]
    if _size(one) != _size(other) or not is_stereo_pair(T_first_second):
        rectifications = None, None
    elif _states_rectification(one, other, T_first_second):
        rectifications = one.rectification, other.rectification
    else:
        rectifications = rectify_pair(one.intrinsics, other.intrinsics, T_first_second)
    return (
        dataclasses.replace(one, rectification=rectifications[0]),
        dataclasses.replace(other, rectification=rectifications[1]),
    )
