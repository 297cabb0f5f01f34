"""Finds the stereo pairs among calibrated cameras, and gives each pair its relative pose, R and P."""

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
# A file's own R and P are kept if they match the pair's pose this closely, in metres and radians.
POSE_TOLERANCE = 1e-4


class MountedCalibration(NamedTuple):
    calibration: Calibration
    parent: Hashable = None  # The body or site. Only cameras with the same parent can be a pair.
    T_parent_mount: np.ndarray = np.eye(4)  # With the axes of an optical frame.

    def T_parent_camera(self) -> np.ndarray:
        offset = self.calibration.T_first_camera
        return self.T_parent_mount if offset is None else self.T_parent_mount @ offset

    def shares_mount_with(self, other: "MountedCalibration") -> bool:
        return self.parent == other.parent and np.allclose(self.T_parent_mount, other.T_parent_mount)


def find_stereo_pairs(cameras: Mapping[str, MountedCalibration]) -> dict[str, Calibration]:
    """Return the cameras that belong to a stereo pair, each with its pose and rectification set."""
    found: dict[str, Calibration] = {}
    for first, second in _pairs_by_projection(cameras):
        posed = _posed_by_projection(second, cameras[first], cameras[second])
        found[first], found[second] = _rectified(cameras[first], posed)
    # Among the other cameras with extrinsics, consecutive ones of the same size and mount are a pair.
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


def _rectification(camera: Calibration) -> Rectification:
    assert camera.rectification is not None
    return camera.rectification


def _has_same_projection(first: Calibration, second: Calibration) -> bool:
    """Return whether both P have the same focal lengths, relative to their image sizes, as a pair's do."""
    focals = [np.take(_rectification(each).P, (0, 5)) / _size(each) for each in (first, second)]
    return bool(np.allclose(focals[0], focals[1], rtol=1e-6))


def _pairs_by_projection(cameras: Mapping[str, MountedCalibration]) -> Iterator[tuple[str, str]]:
    """Yield (first, second) names, where the second's P has a baseline and the first is its best match."""
    has_baseline = {
        name: any(camera.calibration.rectification.P[3::4])
        for name, camera in cameras.items()
        if camera.calibration.rectification
    }
    unpaired = [name for name in has_baseline if not has_baseline[name]]
    for second in filter(has_baseline.__getitem__, has_baseline):
        scores = {name: _pair_score(cameras[name], cameras[second]) for name in unpaired}
        first = max(scores, key=scores.__getitem__, default=None)
        if first is not None and any(scores[first]):
            unpaired.remove(first)
            yield first, second


def _pair_score(first: MountedCalibration, second: MountedCalibration) -> tuple[bool, bool, bool]:
    """Return the evidence that two cameras with R and P are a pair, strongest first, as a sort key."""
    if first.parent != second.parent:
        return False, False, False
    return (
        _rectification_matches_pose(first.calibration, second.calibration, _T_first_second(first, second)),
        _has_same_projection(first.calibration, second.calibration),
        first.shares_mount_with(second),
    )


def _T_from_projections(first: Calibration, second: Calibration) -> np.ndarray:
    """Return the `T_first_second` that the two cameras' R and P imply."""
    return transforms.invert(T_rectified_camera(_rectification(first))) @ T_rectified_camera(
        _rectification(second)
    )


def _posed_by_projection(
    name: str, first: MountedCalibration, second: MountedCalibration
) -> MountedCalibration:
    """Set the second camera's pose from R and P, unless it has extrinsics or a mount of its own."""
    if _has_extrinsics(second.calibration) or not first.shares_mount_with(second):
        return second
    T_first_second = _T_from_projections(first.calibration, second.calibration)
    baseline_m = np.linalg.norm(T_first_second[:3, 3])
    if baseline_m > BASELINE_PLAUSIBLE_MAX_M:
        raise InputError(
            f"The projection matrix of {name!r} puts it {baseline_m:g} m from its pair. Its last column must "
            "be -fx times the baseline in metres. If it is, give each camera its own file and mount."
        )
    return second._replace(calibration=dataclasses.replace(second.calibration, T_first_camera=T_first_second))


def _rectification_matches_pose(first: Calibration, second: Calibration, T_first_second: np.ndarray) -> bool:
    """Return whether both have R and P that match this pose, with the baseline where ROS expects it."""
    if first.rectification is None or second.rectification is None:
        return False
    offset = second.rectification.P[3::4]
    return (
        min(offset) < 0
        and max(offset) == 0
        and not any(first.rectification.P[3::4])
        and _has_same_projection(first, second)
        and np.allclose(_T_from_projections(first, second), T_first_second, rtol=0, atol=POSE_TOLERANCE)
    )


def _rectified(first: MountedCalibration, second: MountedCalibration) -> tuple[Calibration, Calibration]:
    one = first.calibration
    other = second.calibration
    T_first_second = _T_first_second(first, second)
    rectifications: tuple[Rectification | None, Rectification | None]
    if _size(one) != _size(other) or not is_stereo_pair(T_first_second):
        rectifications = None, None
    elif _rectification_matches_pose(one, other, T_first_second):
        rectifications = one.rectification, other.rectification
    else:
        rectifications = rectify_pair(one.intrinsics, other.intrinsics, T_first_second)
    return (
        dataclasses.replace(one, rectification=rectifications[0]),
        dataclasses.replace(other, rectification=rectifications[1]),
    )
