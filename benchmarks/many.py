"""The watched view at 64x64, of 64 states at once."""

from collections.abc import Iterator
from functools import partial

from benchmarks import jobs
from benchmarks.baseline import race_baseline
from benchmarks.measure import Row

STATES = 64
SIZE = 64
WITHOUT_BATCH = "`capture_all` on a pool"


def rows() -> Iterator[Row]:
    ours, theirs = (partial(job, STATES, SIZE) for job in (jobs.batch, jobs.shared_pool))
    race = race_baseline([ours], theirs, least_db=20, rounds=6)
    yield race.row(f"Many: {STATES} states at {SIZE}x{SIZE}, a frame", 5, frames=STATES, how=WITHOUT_BATCH)
