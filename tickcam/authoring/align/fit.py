"""From a splat file and a model to the numbers that `Splat` takes."""

import os
import re
from pathlib import Path

import msgspec
import mujoco
import numpy as np

from tickcam.authoring.align.search import find_best_fit
from tickcam.authoring.align.solids import body_geom_mask, collision_mask, read_solids
from tickcam.authoring.align.surfels import extract_surfels
from tickcam.authoring.align.target import AlignTarget
from tickcam.calib import parsing
from tickcam.calib.lidars.common import CSV_COMMENT
from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.scene.description import DEFAULT_GROUPS, UP_AXIS_ROTATIONS, Splat
from tickcam.scene.formats import load_splats
from tickcam.scene.gaussians import Gaussians
from tickcam.sim.model.loading import ModelLike, as_model
from tickcam.sim.model.names import find_id

# The similarity transform that takes points of a splat to their twins in a model.


_COLLINEAR_RATIO = 1e-3  # Points whose breadth is less than this share of their length lie on a line.
_COORDINATE_MAX = 1e12


def read_pairs(path: Path) -> np.ndarray:
    """Return (N, 2, 3) points. A line holds x, y, z as the splat file stores them, then in the model."""
    rows = []
    for number, line in enumerate(parsing.decode(parsing.read_bytes(path)).splitlines(), 1):
        if words := re.findall(r'[^\s,;"]+', CSV_COMMENT.sub("", line)):
            try:
                row = [float(word) for word in words]
            except ValueError:
                row = []
            if len(row) != 6 or not all(abs(value) < _COORDINATE_MAX for value in row):
                raise InputError(
                    f"{path}, line {number}: a pair is six finite numbers, "
                    "x y z in the splat file and then x y z in the model."
                )
            rows.append(row)
    if len(rows) < 3:
        raise InputError(f"{path} holds {len(rows)} pairs; three are needed, and four or more are better.")
    return np.reshape(rows, (-1, 2, 3))


def fit_similarity(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return R, t and the scale with the least squared error, by Umeyama's method."""
    a, b = ours - ours.mean(0), theirs - theirs.mean(0)
    for points in (a, b):
        length, breadth, _ = np.linalg.svd(points, compute_uv=False)
        if breadth <= _COLLINEAR_RATIO * length:
            raise InputError("The pairs lie on a line, which leaves a turn free. Add one away from it.")
    U, strengths, Vt = np.linalg.svd(b.T @ a)
    signs = np.array([1, 1, np.sign(np.linalg.det(U @ Vt))])
    whole = (b**2).sum()
    turned, mirrored = (whole - total**2 / (a**2).sum() for total in (strengths @ signs, strengths.sum()))
    # Points near one plane fit a mirror image about as well, which proves nothing.
    if turned > 9 * mirrored and turned > 1e-3 * whole:
        raise InputError(
            "The pairs describe a mirror image, which no turn can give. "
            "Check for swapped points, or for a negated or swapped axis."
        )
    R, scale = U * signs @ Vt, float(strengths @ signs / (a**2).sum())
    if scale <= 0:
        raise InputError("The pairs have nothing in common. Check that each line holds one point twice.")
    return R, theirs.mean(0) - scale * R @ ours.mean(0), scale


_PAIR_ERROR_SHARE_MAX = 0.03  # Of the points' spread.


class AlignmentFit(msgspec.Struct, frozen=True, kw_only=True):
    ok: bool
    up: str
    pos: transforms.Vec3
    quat_wxyz: transforms.Quat
    scale: float
    error_mm: float  # RMS, over the surface that matches or over the pairs.
    notes: tuple[str, ...]


def align(
    splat: str | os.PathLike[str] | Gaussians,
    model: ModelLike,
    *,
    up: str | None = None,
    body: str | None = None,
    pairs: str | os.PathLike[str] | None = None,
) -> AlignmentFit:
    """Fit a splat to the world's collision geoms or to one body, or by a file of point pairs."""
    Splat("", up=up, body=body)  # It refuses a bad axis or name.
    model = as_model(model)
    body_id = 0 if body is None else find_id(model, "body", body, "The fit")
    cloud = splat if isinstance(splat, Gaussians) else load_splats(splat)
    up = up or cloud.up or "+z"
    if pairs is not None:
        return _align_by_pairs(read_pairs(Path(pairs).expanduser()), up)
    target = _make_target(model, body_id)
    surfels = extract_surfels(cloud.means @ UP_AXIS_ROTATIONS[up].T, cloud.opacities)
    fit = find_best_fit(surfels, target)
    # Exactly the rotation that is reported: far from the origin, its last digits are worth metres.
    R = transforms.rotation_from_quat(transforms.quat_from_rotation(fit.pose.R[0]))
    scale = float(fit.pose.scale[0] * target.radius_m / surfels.radius)
    t = target.centre + target.radius_m * fit.pose.t[0] - scale * R @ surfels.centre
    shares = (
        f"{fit.on_model:.0%} of the splat's surface lies on the model, and covers {fit.covered:.0%} of it."
    )
    return _result(up, (R, t, scale), fit.error_m, fit.doubts, shares)


def _make_target(model: mujoco.MjModel, body: int) -> AlignTarget:
    own = body_geom_mask(model, body)
    touched, drawn = own & collision_mask(model), own & (model.geom_group <= max(DEFAULT_GROUPS))
    # A body's splat stands in for what is drawn of it, which its collision shapes only approximate.
    for chosen in (drawn, touched) if body else (touched, drawn):
        if chosen.any():
            return AlignTarget(read_solids(model, chosen, body, hulls=False), is_room=not body)
    if body:
        raise InputError(f"Body {model.body(body).name!r} has no geoms to fit to. Name another.")
    raise InputError("The model has no geoms fixed to the world. To fit an object's splat, name its body.")


def _align_by_pairs(pairs: np.ndarray, up: str) -> AlignmentFit:
    ours, theirs = pairs[:, 0] @ UP_AXIS_ROTATIONS[up].T, pairs[:, 1]
    R, t, scale = fit_similarity(ours, theirs)
    errors_m = np.linalg.norm(scale * ours @ R.T + t - theirs, axis=1)
    error_m, doubts = float(np.sqrt(np.mean(errors_m**2))), []
    if error_m > _PAIR_ERROR_SHARE_MAX * np.sqrt(theirs.var(0).sum()):
        worst = errors_m.argmax()
        doubts.append(
            f"The pairs disagree: pair {worst + 1} is {1000 * errors_m[worst]:.0f} mm off. Check it."
        )
    summary = f"Fitted to {len(pairs)} pairs alone; `tickcam check align` measures the surfaces."
    return _result(up, (R, t, scale), error_m, doubts, summary)


def _result(
    up: str, pose: tuple[np.ndarray, np.ndarray, float], error_m: float, doubts: list[str], summary: str
) -> AlignmentFit:
    R, t, scale = pose
    return AlignmentFit(
        ok=not doubts,
        up=up,
        pos=tuple(t.tolist()),
        quat_wxyz=transforms.quat_from_rotation(R),
        scale=float(scale),
        error_mm=1000 * error_m,
        notes=(*doubts, summary),
    )
