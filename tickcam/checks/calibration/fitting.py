"""Recovers a camera's intrinsics and mount from the corners that it saw, for any lens model."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import lens_of
from tickcam.checks.calibration.views import TargetView
from tickcam.geometry import transforms

_NO_RAY_PX = 100.0  # The error of a corner that the lens cannot project.
_SOLVER = {"method": "lm", "x_scale": "jac", "ftol": 1e-4, "max_nfev": 500}
_OPENCV_MODELS = ("pinhole", "plumb_bob", "rational_polynomial")


@dataclass(frozen=True, kw_only=True)
class CalibrationFit:
    """Each spread is a standard deviation, worked out from the scatter of the corners."""

    lens: np.ndarray  # fx, fy, cx and cy.
    lens_spread: np.ndarray
    T_robot_camera: np.ndarray
    turn_spread_rad: float
    shift_spread_m: float


def transform_points(T_a_b: np.ndarray, points_b: np.ndarray) -> np.ndarray:
    return points_b @ T_a_b[:3, :3].T + T_a_b[:3, 3]


def pose_difference(T_first: np.ndarray, T_second: np.ndarray) -> tuple[float, float]:
    """Return the angle in radians and the distance between two poses."""
    T = transforms.invert(T_first) @ T_second
    return float(Rotation.from_matrix(T[:3, :3]).magnitude()), float(np.linalg.norm(T[:3, 3]))


def _perturbation(numbers: np.ndarray) -> np.ndarray:
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_rotvec(numbers[:3]).as_matrix(), numbers[3:]
    return T


def _errors(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.nan_to_num(found - expected, nan=_NO_RAY_PX)


def reprojection_errors(shot: TargetView, lens: Intrinsics, T_robot_camera: np.ndarray) -> np.ndarray:
    """Return (N, 2): each corner as found, less where this calibration puts it. Nothing is fitted."""
    points = transform_points(transforms.invert(shot.T_target_robot @ T_robot_camera), shot.corners)
    return _errors(shot.pixels, lens_of(lens).project(points))


def hand_eye(shots: Sequence[TargetView], lens: Intrinsics, T_robot_camera: np.ndarray) -> CalibrationFit:
    """Fit the intrinsics, the mount and the target's pose to the robot's motion. Distortion is held."""
    T_robot_targets = np.concatenate([[transforms.invert(s.T_target_robot)] * len(s.corners) for s in shots])
    corners, found = np.concatenate([s.corners for s in shots]), np.concatenate([s.pixels for s in shots])
    given, T_camera_robot = np.array([lens.fx, lens.fy, lens.cx, lens.cy]), transforms.invert(T_robot_camera)

    def errors(numbers: np.ndarray) -> np.ndarray:
        moved = transform_points(_perturbation(numbers[10:]), corners)
        in_robot = np.einsum("nij,nj->ni", T_robot_targets[:, :3, :3], moved) + T_robot_targets[:, :3, 3]
        in_camera = transform_points(_perturbation(numbers[4:10]) @ T_camera_robot, in_robot)
        on_plane = (lens_of(lens).project(in_camera) - given[2:]) / given[:2]
        return _errors(found, on_plane * numbers[:2] + numbers[2:4]).ravel()

    fit = least_squares(errors, np.append(given, np.zeros(12)), **_SOLVER)
    spreads = np.linalg.norm(np.linalg.pinv(fit.jac), axis=1) * np.sqrt(np.mean(fit.fun**2))
    return CalibrationFit(
        lens=fit.x[:4],
        lens_spread=spreads[:4],
        T_robot_camera=transforms.invert(_perturbation(fit.x[4:10]) @ T_camera_robot),
        turn_spread_rad=float(np.linalg.norm(spreads[4:7])),
        shift_spread_m=float(np.linalg.norm(spreads[7:10])),
    )


def pose_from_corners(shot: TargetView, lens: Intrinsics, T_robot_camera: np.ndarray) -> np.ndarray:
    """Return the `T_target_camera` that this one image shows. The mount is only where the search starts."""
    start = transforms.invert(shot.T_target_robot @ T_robot_camera)

    def errors(numbers: np.ndarray) -> np.ndarray:
        points = transform_points(start @ _perturbation(numbers), shot.corners)
        return _errors(shot.pixels, lens_of(lens).project(points)).ravel()

    fit = least_squares(errors, np.zeros(6), **_SOLVER)
    return transforms.invert(start @ _perturbation(fit.x))


def opencv_focal(shots: Sequence[TargetView], lens: Intrinsics) -> tuple[float, float] | None:
    """Return the fx of `cv2.calibrateCamera`, which is told nothing of the poses, and its spread."""
    if lens.model not in _OPENCV_MODELS:
        return None
    K = np.array([[lens.fx, 0, lens.width / 2], [0, lens.fy, lens.height / 2], [0, 0, 1]])
    K[:2, :2] *= 1.05  # It must find its own way back.
    held = ("K1", "K2", "K3", "K4", "K5", "K6", "TANGENT_DIST", "S1_S2_S3_S4", "TAUX_TAUY")
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_RATIONAL_MODEL | cv2.CALIB_TILTED_MODEL
    flags |= sum(getattr(cv2, f"CALIB_FIX_{name}") for name in held)
    _, K, _, _, _, spreads, _, _ = cv2.calibrateCameraExtended(
        [shot.corners.astype(np.float32) for shot in shots],
        [shot.pixels.astype(np.float32) for shot in shots],
        (lens.width, lens.height),
        K,
        np.array([*lens.distortion, *[0.0] * 14][:14]),
        flags=flags,
    )
    return float(K[0, 0]), float(np.ravel(spreads)[0])
