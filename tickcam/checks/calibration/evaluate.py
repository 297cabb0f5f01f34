"""Turns what a camera saw into findings."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.checks.calibration import fitting, overlays
from tickcam.checks.calibration.expected import ExpectedCalibration
from tickcam.checks.calibration.views import CameraViews, TargetView, lidar_key
from tickcam.checks.plots import ReportPicture, ScatterPlot
from tickcam.checks.report import Finding
from tickcam.geometry import transforms

REPROJECTION_MAX_PX = 0.15
FOCAL_SHARE_MAX = 0.002
CENTRE_MAX_PX = 0.3
ROTATION_MAX_DEG, TRANSLATION_MAX_MM = 0.1, 1.0
SURFACE_MAX_PX = 0.4  # How far depth may lie from the target, in the size of a pixel there.
LIDAR_MAX_MM = 1.0
# A fitted value's limit is widened by this many of its standard deviations. A long lens or a small image
# says little about some values, and is then judged by its reprojection error, which fits nothing.
SIGMAS = 3

VIEWS_MIN, CORNERS_MIN = 6, 8
POINTS_MIN = 20


@dataclass
class CalibrationFindings:
    findings: list[Finding] = field(default_factory=list)
    plots: list[ScatterPlot] = field(default_factory=list)
    pictures: list[ReportPicture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def at_most(self, subject: str, measure: str, value: float, limit: float, unit: str) -> None:
        finding = Finding(
            subject=subject, measure=measure, ok=bool(value <= limit), value=float(value), unit=unit,
            limit=f"{limit:.2g}",
        )  # fmt: skip
        self.findings.append(finding)

    def near(self, subject: str, measure: str, value: float, wanted: float, margin: float) -> None:
        finding = Finding(
            subject=subject, measure=measure, ok=bool(abs(value - wanted) <= margin), value=float(value),
            unit="px", limit=f"{wanted:.6g} +- {margin:.2g}",
        )  # fmt: skip
        self.findings.append(finding)

    def mount(
        self, subject: str, label: str, T_found: np.ndarray, T_claimed: np.ndarray, spreads: Sequence[float]
    ) -> None:
        turn_rad, shift_m = fitting.pose_difference(T_found, T_claimed)
        turn_max_deg = ROTATION_MAX_DEG + SIGMAS * np.degrees(spreads[0])
        self.at_most(subject, f"{label}: mount's angle", np.degrees(turn_rad), turn_max_deg, "deg")
        shift_max_mm = TRANSLATION_MAX_MM + SIGMAS * 1000 * spreads[1]
        self.at_most(subject, f"{label}: mount's position", 1000 * shift_m, shift_max_mm, "mm")


def evaluate_camera(
    name: str,
    session: CameraViews,
    stated: ExpectedCalibration,
    believed: ExpectedCalibration,
    results: CalibrationFindings,
) -> None:
    lens, T_robot_camera = stated.lenses[name], stated.mounts[name]
    for kind, every_shot in session.shots.items():
        shots = [shot for shot in every_shot if _spans_a_plane(shot)]
        found = Finding(
            subject=name, measure=f"{kind}: views with the target", ok=len(shots) >= VIEWS_MIN,
            value=len(shots), limit=f"{VIEWS_MIN} or more of {len(every_shot)}",
        )  # fmt: skip
        results.findings.append(found)
        if not found.ok:
            results.pictures.append(
                overlays.plain_view(f"{name}, {kind}", every_shot[len(every_shot) // 3], lens)
            )
            results.notes.append(
                f"{name}: OpenCV could not read the {kind} target, so it measured nothing. The report's page "
                "shows a view. Strong noise, a wrong exposure or a wrong picture can each cause this."
            )
            continue
        _evaluate_calibration(name, kind, shots, lens, T_robot_camera, T_robot_camera, results)
        if focal := fitting.opencv_focal(shots, lens):
            margin = FOCAL_SHARE_MAX * lens.fx + SIGMAS * focal[1]
            results.near(name, f"{kind}: fx by cv2.calibrateCamera", focal[0], lens.fx, margin)
        _evaluate_clouds(name, kind, shots, session, stated, results)
        if kind == "mesh" and name in believed.lenses:
            T_believed = believed.mounts.get(name)
            _evaluate_calibration(
                name, "believed", shots, believed.lenses[name], T_believed, T_robot_camera, results
            )


def _spans_a_plane(shot: TargetView) -> bool:
    if len(shot.corners) < CORNERS_MIN:
        return False
    return all(len(np.unique(shot.corners[:, axis])) >= 3 for axis in (0, 1))


def _evaluate_calibration(
    name: str,
    label: str,
    shots: Sequence[TargetView],
    lens: Intrinsics,
    T_claimed: np.ndarray | None,
    T_stated: np.ndarray,
    results: CalibrationFindings,
) -> None:
    """A claim that has no mount is judged on the rig's."""
    errors = [
        fitting.reprojection_errors(s, lens, T_stated if T_claimed is None else T_claimed) for s in shots
    ]
    lengths = np.linalg.norm(np.concatenate(errors), axis=1)
    rms_px = np.sqrt(np.mean(lengths**2))
    results.at_most(name, f"{label}: reprojection error", rms_px, REPROJECTION_MAX_PX, "px RMS")
    fit = fitting.hand_eye(shots, lens, T_stated)
    margins = FOCAL_SHARE_MAX * lens.fx, FOCAL_SHARE_MAX * lens.fy, CENTRE_MAX_PX, CENTRE_MAX_PX
    for n, value in enumerate(("fx", "fy", "cx", "cy")):
        margin = margins[n] + SIGMAS * fit.lens_spread[n]
        results.near(name, f"{label}: {value}", fit.lens[n], getattr(lens, value), margin)
    if T_claimed is not None:
        results.mount(name, label, fit.T_robot_camera, T_claimed, (fit.turn_spread_rad, fit.shift_spread_m))
    results.pictures.append(overlays.corner_overlay(f"{name}, {label}: corners", shots, errors, lens))
    plot = ScatterPlot(
        title=f"{name}, {label}: each corner's error",
        x_label="from the principal point (px)",
        y_label="reprojection error (px)",
        x=np.linalg.norm(np.concatenate([shot.pixels for shot in shots]) - (lens.cx, lens.cy), axis=1),
        y=lengths,
        band=(0, 2 * REPROJECTION_MAX_PX),
    )
    results.plots.append(plot)


def _evaluate_clouds(
    name: str,
    kind: str,
    shots: Sequence[TargetView],
    session: CameraViews,
    stated: ExpectedCalibration,
    results: CalibrationFindings,
) -> None:
    """Compare depth and lidar with the plane in which the colours alone put the target."""
    lens, T_robot_camera = stated.lenses[name], stated.mounts[name]
    T_target_cameras = [fitting.pose_from_corners(shot, lens, T_robot_camera) for shot in shots]
    limit_m = SURFACE_MAX_PX * session.pixel_m
    sources = [(output, np.eye(4), limit_m) for output in session.outputs]
    for lidar in session.lidars:
        T_camera_lidar = transforms.invert(T_robot_camera) @ stated.mounts[lidar]
        sources.append((lidar_key(lidar), T_camera_lidar, max(limit_m, LIDAR_MAX_MM / 1000)))
    for source, T_camera_source, limit_m in sources:
        views = [
            (shot, in_camera, fitting.transform_points(T_target_camera, in_camera))
            for shot, T_target_camera in zip(shots, T_target_cameras, strict=True)
            if len(in_camera := fitting.transform_points(T_camera_source, shot.clouds[source])) >= POINTS_MIN
        ]
        measure = f"{kind}: {source} on the colours"
        if views:
            offset_m, noise_m = _plane_offset([on_target for _, _, on_target in views])
            results.at_most(name, measure, 1000 * offset_m, 1000 * (limit_m + SIGMAS * noise_m), "mm RMS")
            shot, in_camera, on_target = max(views, key=lambda view: len(view[1]))
            title = f"{name}, {kind}: {source}"
            results.pictures.append(
                overlays.cloud_overlay(title, shot, lens, in_camera, on_target[:, 2], 2 * limit_m)
            )
        elif source in session.outputs:
            results.findings.append(
                Finding(subject=name, measure=measure, ok=False, value=0, unit="points", limit="some")
            )
        else:
            results.notes.append(
                f"{name}: {source} is not compared with it on the {kind} target, since they share no view "
                f"at {session.distance_m:.2g} m."
            )


def _plane_offset(clouds: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return how far each cloud's own plane is from z = 0, as an RMS, and what noise alone would give."""
    offsets = scatter = count = 0.0
    for points in clouds:
        basis = np.column_stack([points[:, :2], np.ones(len(points))])
        plane = basis @ np.linalg.lstsq(basis, points[:, 2], rcond=None)[0]
        offsets += np.sum(plane**2)
        scatter += np.sum((points[:, 2] - plane) ** 2)
        count += len(points)
    return np.sqrt(offsets / count), np.sqrt(scatter / count * 3 * len(clouds) / count)
