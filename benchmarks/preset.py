"""The Go2's own rig, stepping in the kitchen: a 1280x720 fisheye at 30 Hz, a Mid-360 and an IMU."""

from collections.abc import Iterator
from functools import partial

from benchmarks import jobs
from benchmarks.baseline import race_baseline
from benchmarks.measure import Row, costs, faster


def rows() -> Iterator[Row]:
    race = race_baseline([jobs.preset, partial(jobs.preset, noise=True)], jobs.preset, least_db=28)
    clean_s, noisy_s = race.ours_s
    yield race.row(f"Preset: {jobs.PRESET_S:g} s of the `unitree-go2` rig in the kitchen", 2.5)
    yield faster("The same", clean_s, "real time", jobs.PRESET_S)
    yield costs("The same with noise on every sensor", noisy_s, "without", clean_s, 1.15)
