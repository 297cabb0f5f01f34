"""From a splat file and a model to the numbers that `Splat` takes."""

import os
from pathlib import Path

import msgspec
import mujoco
import numpy as np

from tickcam.authoring.align.pairs import fit_pairs, read_pairs
from tickcam.authoring.align.search import search
from tickcam.authoring.align.solids import colliding, geoms_of, read_solids
from tickcam.authoring.align.surfels import surfels_of
from tickcam.authoring.align.target import Target
from tickcam.calib import frames
from tickcam.errors import InputError
from tickcam.scene.description import DEFAULT_GROUPS, UPRIGHT, Splat
from tickcam.scene.formats import load_splats
from tickcam.scene.gaussians import Gaussians
from tickcam.sim.models import ModelLike, as_model
from tickcam.sim.names import find

_PAIR_ERROR_SHARE_MAX = 0.03  # Of the points' spread.


class Alignment(msgspec.Struct, frozen=True, kw_only=True):
    ok: bool
    up: str
    pos: frames.Vec3
    quat_wxyz: frames.Quat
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
) -> Alignment:
    """Fit a splat to the world's collision geoms or to one body, or by a file of point pairs."""
    Splat("", up=up, body=body)  # It refuses a bad axis or name.
    model = as_model(model)
    body_id = 0 if body is None else find(model, "body", body, "The fit")
    cloud = splat if isinstance(splat, Gaussians) else load_splats(splat)
    up = up or cloud.up or "+z"
    if pairs is not None:
        return _by_pairs(read_pairs(Path(pairs).expanduser()), up)
    target = _target(model, body_id)
    surfels = surfels_of(cloud.means @ UPRIGHT[up].T, cloud.opacities)
    fit = search(surfels, target)
    # Exactly the rotation that is reported: far from the origin, its last digits are worth metres.
    R = frames.rotation_from_quat(frames.quat_from_rotation(fit.pose.R[0]))
    scale = float(fit.pose.scale[0] * target.radius_m / surfels.radius)
    t = target.centre + target.radius_m * fit.pose.t[0] - scale * R @ surfels.centre
    shares = (
        f"{fit.on_model:.0%} of the splat's surface lies on the model, and covers {fit.covered:.0%} of it."
    )
    return _result(up, (R, t, scale), fit.error_m, fit.doubts, shares)


def _target(model: mujoco.MjModel, body: int) -> Target:
    own = geoms_of(model, body)
    touched, drawn = own & colliding(model), own & (model.geom_group <= max(DEFAULT_GROUPS))
    # A body's splat stands in for what is drawn of it, which its collision shapes only approximate.
    for chosen in (drawn, touched) if body else (touched, drawn):
        if chosen.any():
            return Target(read_solids(model, chosen, body, hulls=False), is_room=not body)
    if body:
        raise InputError(f"Body {model.body(body).name!r} has no geoms to fit to. Name another.")
    raise InputError("The model has no geoms fixed to the world. To fit an object's splat, name its body.")


def _by_pairs(pairs: np.ndarray, up: str) -> Alignment:
    ours, theirs = pairs[:, 0] @ UPRIGHT[up].T, pairs[:, 1]
    R, t, scale = fit_pairs(ours, theirs)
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
) -> Alignment:
    R, t, scale = pose
    return Alignment(
        ok=not doubts,
        up=up,
        pos=tuple(t.tolist()),
        quat_wxyz=frames.quat_from_rotation(R),
        scale=float(scale),
        error_mm=1000 * error_m,
        notes=(*doubts, summary),
    )
