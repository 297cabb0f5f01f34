"""The watched view at 84x84 in 256 environments, each with its own colours and light; and their memory."""

from collections.abc import Iterator
from functools import partial

from benchmarks import jobs
from benchmarks.baseline import race_baseline
from benchmarks.many import WITHOUT_BATCH
from benchmarks.measure import Row
from benchmarks.resident import resident

ENVIRONMENTS = 256
SIZE = 84
PICTURE_BYTES = SIZE * SIZE * 7  # RGB and depth.
BYTES_MAX = 100_000


def _peak_bytes(count: int) -> int:
    with resident(partial(jobs.batch, count, SIZE, randomise=True)) as batch:
        batch.take_turn(0)
        return batch.memory().peak_bytes


def rows() -> Iterator[Row]:
    ours, theirs = (
        partial(job, ENVIRONMENTS, SIZE, randomise=True) for job in (jobs.batch, jobs.shared_pool)
    )
    race = race_baseline([ours], theirs, least_db=20, rounds=3)
    work = f"{ENVIRONMENTS} randomised environments at {SIZE}x{SIZE}, a frame"
    yield race.row(work, 5, frames=ENVIRONMENTS, how=WITHOUT_BATCH)
    size = (_peak_bytes(4 * ENVIRONMENTS) - _peak_bytes(ENVIRONMENTS)) / (3 * ENVIRONMENTS) - PICTURE_BYTES
    yield Row(
        "Peak memory for each of them, beyond its pictures",
        f"{size / 1e3:.0f} kB",
        target=f"under {BYTES_MAX / 1e3:g} kB",
        met=size < BYTES_MAX,
    )
