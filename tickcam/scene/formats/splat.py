"""antimatter15's .splat: rows of 32 bytes with no header, so it is detected by plausible values."""

from typing import BinaryIO

import numpy as np

from tickcam.scene.formats.builder import GaussiansBuilder, row_blocks, truncated_error
from tickcam.scene.gaussians import SH_C0

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("quat_wxyz", "u1", 4)])
SNIFFED_BYTES = 256 * _ROW.itemsize

_LENGTH_MAX = 1e9
_NORM_ERROR_MAX = 0.02  # Truncating four components to bytes moves the norm by 1/64 at most.
_PLAUSIBLE_FRACTION_MIN = 0.75  # Of random bytes, one row in 500 is plausible.


def is_plausible(start: bytes) -> bool:
    """Return whether most rows hold a moderate position, scales of 0 or more, and a unit quaternion."""
    rows = np.frombuffer(start, _ROW, len(start) // _ROW.itemsize)
    plausible = (
        (np.abs(rows["mean"]) < _LENGTH_MAX).all(axis=1)
        & ((rows["scale"] >= 0) & (rows["scale"] < _LENGTH_MAX)).all(axis=1)
        & (np.abs(np.linalg.norm(rows["quat_wxyz"] / 128 - 1, axis=1) - 1) < _NORM_ERROR_MAX)
    )
    return len(rows) > 0 and plausible.mean() >= _PLAUSIBLE_FRACTION_MIN


def read(file: BinaryIO, size: int) -> GaussiansBuilder:
    count, spare = divmod(size, _ROW.itemsize)
    if spare:
        raise truncated_error(f"a .splat has rows of {_ROW.itemsize} bytes, and its last has {spare}")
    builder = GaussiansBuilder(count, 0, size)
    for rows in row_blocks(count):
        needed = (rows.stop - rows.start) * _ROW.itemsize
        content = file.read(needed)
        if len(content) < needed:
            raise truncated_error("it shrank while it was read")
        table = np.frombuffer(content, _ROW)
        builder.means[rows] = table["mean"]
        builder.scales[rows] = np.abs(table["scale"])
        builder.sh[rows, 0] = (table["rgba"][:, :3] / 255 - 0.5) / SH_C0
        builder.opacities[rows] = table["rgba"][:, 3] / 255
        builder.quats_wxyz[rows] = table["quat_wxyz"] / 128 - 1
    return builder
