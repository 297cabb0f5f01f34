"""The public names. lazy-loader reads this file, and imports each on first use."""

from .alignment.check import align as align
from .calibration.check import calib as calib
from .replaying.check import replay as replay
from .report import Report as Report
from .stream_timing.check import timing as timing
