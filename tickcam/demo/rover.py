"""The demo's robot: its model, its rig, and a controller that drives it around the coffee table."""

import math
from importlib import resources

import mujoco

from tickcam import Camera, Intrinsics, Lidar, Rig

# The lap is an ellipse about the room's centre, driven clockwise.
LAP_RADII_M = (1.6, 1.1)
SPEED_M_S = 0.55

_START_RAD = math.radians(-30)
_LOOK_AHEAD_RAD = 0.35
_SPIN_UP_S = 0.6
_WHEEL_RADIUS_M = 0.085
_HALF_TRACK_M = 0.158

_LENS = Intrinsics(width=640, height=360, fx=380, fy=380, cx=319.5, cy=179.5)
RIG = Rig(
    cameras={
        "chase": Camera(
            body="base",
            pos=(-1.1, 0.45, 0.62),
            look_at=(0.6, -0.42, 0.17),
            intrinsics=_LENS,
            outputs=("rgb",),
        ),
        "front": Camera(body="base", pos=(0.145, 0, 0.25), rpy_deg=(0, -7, 0), intrinsics=_LENS),
    },
    lidars={"vlp16": Lidar(body="lidar", preset="velodyne-vlp16")},
)


def load() -> tuple[mujoco.MjModel, mujoco.MjData]:
    """Return the robot, standing at the start of its lap."""
    model = mujoco.MjModel.from_xml_string(resources.files(__package__).joinpath("rover.xml").read_text())
    data = mujoco.MjData(model)
    x, y = _on_lap(_START_RAD)
    ahead_x, ahead_y = _on_lap(_START_RAD - 0.01)
    heading = math.atan2(ahead_y - y, ahead_x - x)
    data.qpos[:2] = x, y
    data.qpos[3:7] = math.cos(heading / 2), 0, 0, math.sin(heading / 2)
    return model, data


def _on_lap(angle: float) -> tuple[float, float]:
    return LAP_RADII_M[0] * math.cos(angle), LAP_RADII_M[1] * math.sin(angle)


def drive(data: mujoco.MjData) -> None:
    """Pure pursuit: set the wheel speeds for the arc that reaches a point a little further along the lap."""
    x, y, _, qw, _, _, qz = data.qpos[:7].tolist()
    goal_x, goal_y = _on_lap(math.atan2(y / LAP_RADII_M[1], x / LAP_RADII_M[0]) - _LOOK_AHEAD_RAD)
    bearing = math.atan2(goal_y - y, goal_x - x) - 2 * math.atan2(qz, qw)
    curvature = 2 * math.sin(bearing) / math.hypot(goal_x - x, goal_y - y)
    wheel_rad_s = SPEED_M_S * min(1, data.time / _SPIN_UP_S) / _WHEEL_RADIUS_M
    data.ctrl[:] = (
        wheel_rad_s * (1 - curvature * _HALF_TRACK_M),
        wheel_rad_s * (1 + curvature * _HALF_TRACK_M),
    )
