import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from tickcam.geometry import transforms


def test_quaternions_agree_with_scipy_also_at_half_turns():
    for turn in [*Rotation.random(200, np.random.default_rng(0)), *Rotation.from_rotvec(np.pi * np.eye(3))]:
        quat = turn.as_quat(scalar_first=True)
        np.testing.assert_allclose(transforms.rotation_from_quat(-3 * quat), turn.as_matrix(), atol=1e-14)
        assert abs(np.dot(transforms.quat_from_rotation(turn.as_matrix()), quat)) > 1 - 1e-14


def test_motion_blends_like_slerp_and_stands_still_outside_its_knots():
    turns, times_s = Rotation.random(3, np.random.default_rng(1)), np.array([-0.1, -0.02, 0])
    poses = np.column_stack([np.outer(times_s, (1, 2, 3)), turns.as_quat(scalar_first=True)])[:, None]
    asked = np.linspace(-0.15, 0.02, 40)
    T, held = (
        transforms.transform_from_pose(transforms.Motion(times_s, poses).at(asked)[:, 0]),
        asked.clip(-0.1, 0),
    )
    np.testing.assert_allclose(T[:, :3, :3], Slerp(times_s, turns)(held).as_matrix(), atol=1e-9)
    np.testing.assert_allclose(T[:, :3, 3], np.outer(held, (1, 2, 3)), atol=1e-12)
    np.testing.assert_allclose(transforms.invert(T), np.linalg.inv(T), atol=1e-12)
