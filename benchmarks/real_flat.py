"""The real flat, a streamed SOG of 12 million Gaussians, if TICKCAM_FLAT gives its folder."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks import accuracy, flat
from benchmarks.measure import Row
from benchmarks.workloads import Workload
from tickcam.scene.formats import streamed_sog
from tickcam.scene.formats.sog_storage import INDEX_NAME

NAME = "The real flat (12M Gaussians)"
NOT_GIVEN = Row(NAME, "not run: TICKCAM_FLAT is not set")
LEAST_DB = {80: 26, 160: 26, 640: 30}  # By width.


def real_flats() -> tuple[Workload, Workload] | None:
    """Return it as we read it, and as the baseline can: with a `Splat` for each chunk of its finest level."""
    if not os.environ.get("TICKCAM_FLAT"):
        return None
    path = Path(os.environ["TICKCAM_FLAT"]).expanduser().absolute()
    index_path = path / INDEX_NAME if path.is_dir() else path
    whole = Workload(str(index_path), (3.5, -6.3, 0.45), (-3, -2, 0))
    return whole, replace(whole, parts=tuple(map(str, streamed_sog.chunk_paths(index_path))))


def rows() -> Iterator[Row]:
    flats = real_flats()
    if flats is None:
        yield NOT_GIVEN
        return
    yield from flat.speed_rows(NAME, *flats, (2.5, 5))
    yield from accuracy.rows_of("the real flat", flats[0], LEAST_DB)
