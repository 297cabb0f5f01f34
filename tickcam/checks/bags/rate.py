"""Measures a stream's rate from its stamps alone, through late messages, bursts and losses."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

_CATCH_UP = 8  # Late messages that the next so many make up for were not lost.
# An interval under half the mean lies within a burst, and a stream with this share of them comes in bursts.
_BURST_SHARE_MIN = 0.2
_BURSTS_MIN = 4
_MEAN_WINDOW = 256  # Intervals: more than a burst holds.
_REFINEMENTS = 2


class Rate(NamedTuple):
    period_s: float
    lost: np.ndarray  # How many messages are missing in each interval.
    burst_size: float  # The mean number of messages in a burst; 0 for a stream that has no bursts.


def measure_rate(intervals_s: np.ndarray) -> Rate:
    """`intervals_s` are two or more, and above 0."""
    times_s = np.append(0, np.cumsum(intervals_s))
    # The median of windowed means, since one dropout would spoil the mean of all.
    window = int(np.clip(len(intervals_s) // 4, 1, _MEAN_WINDOW))
    mean_s = np.median(times_s[window:] - times_s[:-window]) / window
    is_short = intervals_s < mean_s / 2
    starts = np.flatnonzero(~is_short) + 1  # Of the bursts, without the first, which may be partial.
    if is_short.mean() >= _BURST_SHARE_MIN and len(starts) >= _BURSTS_MIN:
        burst_size = float(np.diff(starts).mean())
        period_s = _mean_without_gaps(np.diff(times_s[starts])) / burst_size
        span = slice(starts[0], starts[-1])
    else:
        burst_size = 0.0
        period_s = _mean_without_gaps(intervals_s)
        span = slice(None)
    lost = _lost(intervals_s, period_s, burst_size)
    # The estimates above leave out the long intervals that the short ones make up for.
    for _ in range(_REFINEMENTS if is_short.any() else 0):
        period_s = float(intervals_s[span].sum() / (1 + lost[span]).sum())
        lost = _lost(intervals_s, period_s, burst_size)
    return Rate(period_s, lost, burst_size)


def _mean_without_gaps(intervals_s: np.ndarray) -> float:
    return float(intervals_s[intervals_s <= 1.5 * np.median(intervals_s)].mean())


def _lost(intervals_s: np.ndarray, period_s: float, burst_size: float) -> np.ndarray:
    """A message is lost where the stream falls a period behind, and stays behind."""
    catch_up = _CATCH_UP * int(np.ceil(max(1, burst_size / 2)))
    late_s = np.append(0, np.cumsum(intervals_s - period_s))
    lasting_s = minimum_filter1d(late_s, catch_up, mode="nearest", origin=-catch_up // 2)
    lost = np.round(np.diff(lasting_s) / period_s).clip(0)
    # Nothing follows the last message, or the last burst, that could make up for it.
    unfinished = int(np.ceil(max(1, burst_size)))
    lost[-unfinished:] = (lost[-unfinished:] - unfinished).clip(0)
    return lost
