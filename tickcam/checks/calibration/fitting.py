"""Fits a camera's intrinsics and mount to the detected corners, for any lens model."""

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
from tickcam.geometry.transforms import transform_points

_NO_RAY_PX = 100.0  # The residual given to a corner that the lens cannot project.
_SOLVER = {"method": "lm", "x_scale": "jac", "ftol": 1e-4, "max_nfev": 500}
_OPENCV_MODELS = ("pinhole", "plumb_bob", "rational_polynomial")


@dataclass(frozen=True, kw_only=True)
class CalibrationFit:
    """Each sigma is a standard deviation, estimated from the fit's Jacobian and residuals."""

    lens: np.ndarray  # fx, fy, cx and cy.
    lens_sigma: np.ndarray
    T_robot_camera: np.ndarray
    rotation_sigma_rad: float
    translation_sigma_m: float


def pose_difference(T_first: np.ndarray, T_second: np.ndarray) -> tuple[float, float]:
    """Return the angle in radians and the distance between two poses."""
    T = transforms.invert(T_first) @ T_second
    return float(Rotation.from_matrix(T[:3, :3]).magnitude()), float(np.linalg.norm(T[:3, 3]))


def _perturbation(parameters: np.ndarray) -> np.ndarray:
    """Return the 4x4 transform of six parameters: a rotation vector, then a translation."""
    T = np.eye(4)
    T[:3, :3] = Rotation.from_rotvec(parameters[:3]).as_matrix()
    T[:3, 3] = parameters[3:]
    return T


def _errors(detected: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.nan_to_num(detected - expected, nan=_NO_RAY_PX)


def reprojection_errors(view: TargetView, lens: Intrinsics, T_robot_camera: np.ndarray) -> np.ndarray:
    """Return the (N, 2) detected corners minus their projections. Nothing is fitted."""
    points = transform_points(transforms.invert(view.T_target_robot @ T_robot_camera), view.corners)
    return _errors(view.pixels, lens_of(lens).project(points))


def hand_eye(views: Sequence[TargetView], lens: Intrinsics, T_robot_camera: np.ndarray) -> CalibrationFit:
    """Hand-eye calibration: fit the intrinsics, the mount and the target's pose. Distortion is fixed."""
    T_robot_targets = np.concatenate(
        [[transforms.invert(view.T_target_robot)] * len(view.corners) for view in views]
    )
    corners = np.concatenate([view.corners for view in views])
    detected = np.concatenate([view.pixels for view in views])
    given = np.array([lens.fx, lens.fy, lens.cx, lens.cy])
    T_camera_robot = transforms.invert(T_robot_camera)

    def residuals(parameters: np.ndarray) -> np.ndarray:
        moved = transform_points(_perturbation(parameters[10:]), corners)
        in_robot = np.einsum("nij,nj->ni", T_robot_targets[:, :3, :3], moved) + T_robot_targets[:, :3, 3]
        in_camera = transform_points(_perturbation(parameters[4:10]) @ T_camera_robot, in_robot)
        on_plane = (lens_of(lens).project(in_camera) - given[2:]) / given[:2]
        return _errors(detected, on_plane * parameters[:2] + parameters[2:4]).ravel()

    fit = least_squares(residuals, np.append(given, np.zeros(12)), **_SOLVER)
    sigmas = np.linalg.norm(np.linalg.pinv(fit.jac), axis=1) * np.sqrt(np.mean(fit.fun**2))
    return CalibrationFit(
        lens=fit.x[:4],
        lens_sigma=sigmas[:4],
        T_robot_camera=transforms.invert(_perturbation(fit.x[4:10]) @ T_camera_robot),
        rotation_sigma_rad=float(np.linalg.norm(sigmas[4:7])),
        translation_sigma_m=float(np.linalg.norm(sigmas[7:10])),
    )


def pose_from_corners(view: TargetView, lens: Intrinsics, T_robot_camera: np.ndarray) -> np.ndarray:
    """Solve PnP: return `T_target_camera` from one image's corners. The mount is only the initial guess."""
    start = transforms.invert(view.T_target_robot @ T_robot_camera)

    def residuals(parameters: np.ndarray) -> np.ndarray:
        points = transform_points(start @ _perturbation(parameters), view.corners)
        return _errors(view.pixels, lens_of(lens).project(points)).ravel()

    fit = least_squares(residuals, np.zeros(6), **_SOLVER)
    return transforms.invert(start @ _perturbation(fit.x))


def opencv_focal(views: Sequence[TargetView], lens: Intrinsics) -> tuple[float, float] | None:
    """Return fx and its sigma from `cv2.calibrateCamera`, given no poses; None if it lacks the lens."""
    if lens.model not in _OPENCV_MODELS:
        return None
    K = np.array([[lens.fx, 0, lens.width / 2], [0, lens.fy, lens.height / 2], [0, 0, 1]])
    K[:2, :2] *= 1.05  # Start from a wrong guess, so that agreement means something.
    fixed = ("K1", "K2", "K3", "K4", "K5", "K6", "TANGENT_DIST", "S1_S2_S3_S4", "TAUX_TAUY")
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | cv2.CALIB_RATIONAL_MODEL | cv2.CALIB_TILTED_MODEL
    flags |= sum(getattr(cv2, f"CALIB_FIX_{name}") for name in fixed)
    _, K, _, _, _, sigmas, _, _ = cv2.calibrateCameraExtended(
        [view.corners.astype(np.float32) for view in views],
        [view.pixels.astype(np.float32) for view in views],
        (lens.width, lens.height),
        K,
        np.array([*lens.distortion, *[0.0] * 14][:14]),
        flags=flags,
    )
    return float(K[0, 0]), float(np.ravel(sigmas)[0])
