"""Niantic's SPZ: one stream, usually gzipped, in versions 2 and 3; a zstd stream for each array in 4."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np
import zstandard

from tickcam.errors import SceneError
from tickcam.scene.formats.builder import (
    SH_REST_COUNTS,
    GaussiansBuilder,
    damaged_error,
    decode_smallest_three,
    row_blocks,
    truncated_error,
)

MAGIC = b"NGSP"
GZIP_MAGIC = b"\x1f\x8b"

# The known extensions take a dozen bytes each.
EXTENSION_BYTES_MAX = 1 << 20

_HEADER = struct.Struct("<4sIIBBBB")
_HEADER_TAIL = struct.Struct("<I12x")  # Version 4 goes on with the offset of its table of streams.
_STREAM_SIZES = struct.Struct("<QQ")  # Compressed, raw.
_EXTENSION = struct.Struct("<II")  # Type, length.
_FLAG_ANTIALIASED = 1
_FLAG_EXTENSIONS = 2
_AXES_EXTENSION = 0xADBE0003
# The directions of x, y and z: Left or Right, Up or Down, Front or Back.
_AXES = (
    *("LDB", "RDB", "LUB", "RUB", "LDF", "RDF", "LUF", "RUF"),
    *("LFD", "RFD", "LFU", "RFU", "LBD", "RBD", "LBU", "RBU"),
)
# The right-handed frames that a Splat's `up` can rotate to z up.
_UP_OF_AXES = {"RUB": "+y", "LUF": "+y", "RDF": "-y", "LDB": "-y", "RFU": "+z", "LBU": "+z"}
_RUB_DIRECTIONS = {
    "R": (1, 0, 0),
    "L": (-1, 0, 0),
    "U": (0, 1, 0),
    "D": (0, -1, 0),
    "B": (0, 0, 1),
    "F": (0, 0, -1),
}

_BYTES = np.arange(256)
_OPACITY_LUT = (_BYTES / 255).astype(np.float32)
_SH_DC_LUT = ((_BYTES / 255 - 0.5) / 0.15).astype(np.float32)
_SCALE_LUT = np.exp(_BYTES / 16 - 10).astype(np.float32)
_SH_REST_LUT = (_BYTES / 128 - 1).astype(np.float32)


class _Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Header(NamedTuple):
    version: int
    gaussians: int
    sh_degree: int
    fractional_bits: int
    flags: int
    streams: int

    @property
    def widths(self) -> list[int]:
        """The bytes per Gaussian of each stored array: position, opacity, colour, scale, rotation, SH."""
        widths = [9, 1, 3, 3, 3 if self.version == 2 else 4, 3 * SH_REST_COUNTS[self.sh_degree]]
        return [width for width in widths if width]


@contextmanager
def _gunzipped(file: BinaryIO) -> Iterator[_Stream]:
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as stream:
            yield stream
    except EOFError:
        raise truncated_error("its gzip stream has no end") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise damaged_error(f"gzip reports {str(error)!r}") from None


def read_counts(file: BinaryIO) -> tuple[int, int]:
    """Return how many Gaussians a gzipped SPZ declares, and how many higher SH coefficients each has."""
    with _gunzipped(file) as stream:
        header = _read_header(stream)
    return header.gaussians, SH_REST_COUNTS[header.sh_degree]


def read_gzipped(file: BinaryIO, size: int) -> GaussiansBuilder:
    with _gunzipped(file) as stream:
        header = _read_header(stream)
        if header.version == 4:
            raise SceneError("it is an SPZ of version 4 inside a gzip archive. Unpack it.")
        return _read_one_stream(stream, header, size)


def read_without_gzip(file: BinaryIO, size: int) -> GaussiansBuilder:
    """Read version 4, or an older one that has lost its gzip, as when a browser unpacks a download."""
    header = _read_header(file)
    return _read_streams(file, header, size) if header.version == 4 else _read_one_stream(file, header, size)


def _read_one_stream(stream: _Stream, header: _Header, size: int) -> GaussiansBuilder:
    builder = GaussiansBuilder(header.gaussians, SH_REST_COUNTS[header.sh_degree], size)
    _read_arrays(builder, header, iter([stream] * len(header.widths)))
    extensions = stream.read(EXTENSION_BYTES_MAX + 1)  # Reaching the end also checks gzip's CRC.
    if len(extensions) > EXTENSION_BYTES_MAX:
        raise damaged_error("it holds more data than its header declares")
    _apply_metadata(builder, header, extensions)
    return builder


def _read_streams(file: BinaryIO, header: _Header, size: int) -> GaussiansBuilder:
    (table_start,) = _HEADER_TAIL.unpack(_read_exactly(file, _HEADER_TAIL.size))
    if not 0 <= table_start - file.tell() <= EXTENSION_BYTES_MAX:
        raise damaged_error("its table of streams is out of place")
    extensions = _read_exactly(file, table_start - file.tell())
    sizes = list(_STREAM_SIZES.iter_unpack(_read_exactly(file, header.streams * _STREAM_SIZES.size)))
    builder = GaussiansBuilder(header.gaussians, SH_REST_COUNTS[header.sh_degree], size)
    if [raw for _, raw in sizes] != [width * header.gaussians for width in header.widths]:
        raise damaged_error(f"its streams do not hold the {header.gaussians:,} Gaussians that it declares")
    needed = file.tell() + sum(compressed for compressed, _ in sizes)
    if needed > size:
        raise truncated_error(f"its header needs {needed:,} bytes, and it has {size:,}")
    streams = (zstandard.ZstdDecompressor().stream_reader(file.read(compressed)) for compressed, _ in sizes)
    try:
        _read_arrays(builder, header, streams)
    except zstandard.ZstdError as error:
        raise damaged_error(f"zstd reports {str(error)!r}") from None
    _apply_metadata(builder, header, extensions)
    return builder


def _read_exactly(stream: _Stream, size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise truncated_error("it holds less data than its header declares")
    return content


def _read_header(stream: _Stream) -> _Header:
    magic, *fields = _HEADER.unpack(_read_exactly(stream, _HEADER.size))
    if magic != MAGIC:
        raise SceneError("it is a gzip archive, but not an SPZ. Unpack it, and give the splat file inside.")
    header = _Header(*fields)
    if header.version not in (2, 3, 4):
        raise SceneError(f"SPZ version {header.version} is not supported. Export it as version 2, 3 or 4.")
    if header.sh_degree >= len(SH_REST_COUNTS):
        raise damaged_error(f"it declares SH degree {header.sh_degree}")
    if header.fractional_bits > 24:
        raise damaged_error(f"it declares {header.fractional_bits} fractional bits in 24-bit positions")
    return header


def _read_arrays(builder: GaussiansBuilder, header: _Header, streams: Iterator[_Stream]) -> None:
    widths = iter(header.widths)

    def next_array() -> Iterator[tuple[slice, np.ndarray]]:
        stream = next(streams)
        width = next(widths)
        for rows in row_blocks(builder.count):
            content = _read_exactly(stream, width * (rows.stop - rows.start))
            yield rows, np.frombuffer(content, np.uint8).reshape(-1, width)

    for rows, codes in next_array():
        builder.means[rows] = _signed_24(codes) * 2.0**-header.fractional_bits
    for rows, codes in next_array():
        builder.opacities[rows] = _OPACITY_LUT.take(codes[:, 0])
    for rows, codes in next_array():
        builder.sh[rows, 0] = _SH_DC_LUT.take(codes)
    for rows, codes in next_array():
        builder.scales[rows] = _SCALE_LUT.take(codes)
    for rows, codes in next_array():
        builder.quats_wxyz[rows] = _quats_xyzw(codes)[:, [3, 0, 1, 2]]
    if builder.rest_count:
        for rows, codes in next_array():
            builder.sh[rows, 1:] = _SH_REST_LUT.take(
                codes.reshape(len(codes), -1, 3)[:, : builder.rest_count]
            )


def _signed_24(codes: np.ndarray) -> np.ndarray:
    """Return the (N, 3) little-endian integers in (N, 9) bytes. The top byte carries the sign."""
    low = codes[:, ::3]
    middle = codes[:, 1::3]
    high = codes.view(np.int8)[:, 2::3]
    return high.astype(np.int32) << 16 | middle.astype(np.int32) << 8 | low


def _quats_xyzw(codes: np.ndarray) -> np.ndarray:
    if codes.shape[1] == 3:  # Version 2 always leaves out w.
        return decode_smallest_three(codes / np.float32(127.5) - 1, np.full(len(codes), 3))
    words = codes.view("<u4")
    fields = words >> np.array([20, 10, 0], np.uint32)
    magnitudes = (fields & 511).astype(np.float32) * (0.5**0.5 / 511)
    return decode_smallest_three(np.where(fields & 512, -magnitudes, magnitudes), words[:, 0] >> 30)


def _apply_metadata(builder: GaussiansBuilder, header: _Header, extensions: bytes) -> None:
    builder.antialiased = bool(header.flags & _FLAG_ANTIALIASED)
    axes = _stored_axes(extensions if header.flags & _FLAG_EXTENSIONS else b"")
    builder.up = _UP_OF_AXES.get(axes)
    if builder.up is None:  # No value of `up` describes left-handed axes, or -z up.
        from tickcam.scene.formats import affine  # Imported late, since SciPy is slow to load.

        affine.change_axes(builder, np.transpose([_RUB_DIRECTIONS[letter] for letter in axes]))
        builder.up = _UP_OF_AXES["RUB"]


def _stored_axes(extensions: bytes) -> str:
    stream = io.BytesIO(extensions)
    while stream.tell() < len(extensions):
        kind, length = _EXTENSION.unpack(_read_exactly(stream, _EXTENSION.size))
        value = int.from_bytes(_read_exactly(stream, length)[:4], "little")
        if kind == _AXES_EXTENSION and 1 <= value <= len(_AXES):
            return _AXES[value - 1]
    return "RUB"
