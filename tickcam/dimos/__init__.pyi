"""The public names. lazy-loader reads this file, and imports each on first use."""

from .arm_adapter import XARM7_GRIPPER as XARM7_GRIPPER
from .coordinator import TickcamCoordinator as TickcamCoordinator
from .go2_simulator import Go2Simulator as Go2Simulator
from .scene_control import PlanarBounds as PlanarBounds
from .scene_control import SceneControl as SceneControl
