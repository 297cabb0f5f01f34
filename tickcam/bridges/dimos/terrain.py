"""Keeps the part of a cloud that DimOS's height map can take for terrain."""

from typing import NamedTuple

import numpy as np

from tickcam.bridges.messages import PointCloudMsg
from tickcam.bridges.robot_shape import RobotShape


class TerrainFilter(NamedTuple):
    """DimOS's mapper takes any return for ground: a ceiling, a table's top or the robot's own leg."""

    robot: RobotShape
    height_m: float  # Above the robot's lowest point.

    def apply(self, cloud: PointCloudMsg, sweep_s: float, robot_poses: np.ndarray) -> PointCloudMsg:
        """`cloud` is in the world. `robot_poses` are those of `SensorTrajectory`."""
        top_m = self.robot.lowest_z(robot_poses[-1]) + self.height_m
        low = np.flatnonzero(cloud.points[:, 2] <= top_m)
        shares = cloud.time_s[low] / sweep_s if sweep_s else np.ones(len(low))
        kept = low[~self.robot.contains(cloud.points[low], shares, robot_poses)]
        return cloud._replace(
            points=cloud.points[kept],
            intensity=cloud.intensity[kept],
            ring=cloud.ring[kept],
            time_s=cloud.time_s[kept],
        )
