"""The public names. lazy-loader reads this file, and imports each on first use."""

from .dimos.bridge import Dimos as Dimos
from .mcap.recorder import Mcap as Mcap
from .ros.bridge import Ros2 as Ros2
from .view.viewer import Viewer as Viewer
