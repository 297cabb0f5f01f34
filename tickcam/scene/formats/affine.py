"""Moves Gaussians by an affine map: their means, their covariances and their view-dependent colour."""

import numpy as np
from scipy.spatial.transform import Rotation

from tickcam.errors import SceneError
from tickcam.scene.formats.builder import GaussiansBuilder, row_blocks


def _basis(directions: np.ndarray) -> np.ndarray:
    """Return the (N, 15) real spherical harmonics of degrees 1 to 3, in the order of 3DGS."""
    x, y, z = directions.T
    xx, yy, zz = x * x, y * y, z * z
    first = [-0.4886025119 * y, 0.4886025119 * z, -0.4886025119 * x]
    second = [
        1.0925484306 * x * y,
        -1.0925484306 * y * z,
        0.3153915653 * (2 * zz - xx - yy),
        -1.0925484306 * x * z,
        0.5462742153 * (xx - yy),
    ]
    third = [
        -0.5900435899 * y * (3 * xx - yy),
        2.8906114426 * x * y * z,
        -0.4570457995 * y * (4 * zz - xx - yy),
        0.3731763326 * z * (2 * zz - 3 * xx - 3 * yy),
        -0.4570457995 * x * (4 * zz - xx - yy),
        1.4453057213 * z * (xx - yy),
        -0.5900435899 * x * (xx - 3 * yy),
    ]
    return np.column_stack(first + second + third)


def _harmonic_turn(R_new_old: np.ndarray, rest_count: int) -> np.ndarray:
    """Return the matrix that turns SH coefficients. A turn stays within each degree, so the fit is exact."""
    directions = np.random.default_rng(0).normal(size=(32, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    new, old = _basis(directions)[:, :rest_count], _basis(directions @ R_new_old)[:, :rest_count]
    return np.linalg.lstsq(new, old, rcond=None)[0]


def apply_affine(draft: GaussiansBuilder, span: slice, T_new_old: np.ndarray) -> None:
    """Transform a span of a draft's rows in place."""
    linear = T_new_old[:3, :3]
    if not np.isfinite(T_new_old).all() or (determinant := np.linalg.det(linear)) == 0:
        raise SceneError("a node's transform is not finite, or has a scale of 0. Fix or remove the node.")
    if determinant < 0:
        raise SceneError("a node's transform mirrors its Gaussians. Export it with no negative scale.")
    left, stretches, right = np.linalg.svd(linear)
    R_new_old = left @ right
    harmonic_turn = _harmonic_turn(R_new_old, draft.rest_count).astype(np.float32)
    for rows in row_blocks(span.stop - span.start):
        block = slice(span.start + rows.start, span.start + rows.stop)
        quats, scales, sh = draft.quats_wxyz[block], draft.scales[block], draft.sh[block]
        draft.set_means(block, draft.means[block] @ linear.T + T_new_old[:3, 3])
        sh[:, 1:] = harmonic_turn @ sh[:, 1:]
        # The rest are left as they are, for `GaussiansBuilder.finish` to drop.
        sound = np.isfinite(quats).all(axis=1) & np.isfinite(scales).all(axis=1) & quats.any(axis=1)
        if not sound.any():
            continue
        turns = Rotation.from_quat(quats[sound][:, [1, 2, 3, 0]].astype(float))
        if stretches[0] - stretches[2] < 1e-6 * stretches[0]:
            turns = Rotation.from_matrix(R_new_old) * turns
            scales *= stretches[1]
        else:
            axes, scales[sound], _ = np.linalg.svd(linear @ turns.as_matrix() * scales[sound][:, None])
            turns = Rotation.from_matrix(axes * np.sign(np.linalg.det(axes))[:, None, None])
        quats[sound] = turns.as_quat()[:, [3, 0, 1, 2]]


def change_axes(draft: GaussiansBuilder, new_from_old: np.ndarray) -> None:
    """Apply an orthogonal (3, 3) matrix to a whole draft. It may mirror."""
    T_new_old = np.eye(4)
    T_new_old[:3, :3] = new_from_old
    if np.linalg.det(new_from_old) < 0:
        # A mirror is a turn after a point reflection, which keeps covariances and negates odd SH degrees.
        T_new_old[:3, :3] *= -1
        draft.means *= -1
        draft.sh[:, 1:4] *= -1
        draft.sh[:, 9:16] *= -1
    apply_affine(draft, slice(0, draft.count), T_new_old)
