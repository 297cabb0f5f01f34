"""The similarity transform that takes points of a splat to their twins in a model."""

import re
from pathlib import Path

import numpy as np

from tickcam.calib import documents
from tickcam.calib.lidars.table import COMMENT
from tickcam.errors import InputError

_LINE_SHARE = 1e-3  # Points whose breadth is less than this share of their length lie on a line.
_COORDINATE_MAX = 1e12


def read_pairs(path: Path) -> np.ndarray:
    """Return (N, 2, 3) points. A line holds x, y, z as the splat file stores them, then in the model."""
    rows = []
    for number, line in enumerate(documents.decode(documents.read_bytes(path)).splitlines(), 1):
        if words := re.findall(r'[^\s,;"]+', COMMENT.sub("", line)):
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


def fit_pairs(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return R, t and the scale with the least squared error, by Umeyama's method."""
    a, b = ours - ours.mean(0), theirs - theirs.mean(0)
    for points in (a, b):
        length, breadth, _ = np.linalg.svd(points, compute_uv=False)
        if breadth <= _LINE_SHARE * length:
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
