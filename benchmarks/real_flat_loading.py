"""From `attach` to the first frame of the real flat, if TICKCAM_FLAT gives its folder."""

from collections.abc import Iterator

from benchmarks import loading, real_flat
from benchmarks.measure import Row


def rows() -> Iterator[Row]:
    flats = real_flat.real_flats()
    if flats is None:
        yield real_flat.NOT_GIVEN
        return
    yield from loading.rows_of("the real flat (12M Gaussians)", *flats, rounds=1)
