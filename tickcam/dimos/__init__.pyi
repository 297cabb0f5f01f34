"""The public names. lazy-loader reads this file, and imports each on first use."""

from .go2_simulator import Go2Simulator as Go2Simulator
from .scene_control import PlanarBounds as PlanarBounds
from .scene_control import SceneControl as SceneControl
