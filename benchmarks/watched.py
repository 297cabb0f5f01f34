"""The Go2 in the kitchen, with its light and shadows, seen at 640x480 by a camera beside it."""

from collections.abc import Iterator

from benchmarks import jobs
from benchmarks.baseline import race_baseline
from benchmarks.measure import Row


def rows() -> Iterator[Row]:
    race = race_baseline([jobs.watched], jobs.watched, least_db=28)
    yield race.row("Watched: the Go2 in the kitchen, 640x480", 2)
