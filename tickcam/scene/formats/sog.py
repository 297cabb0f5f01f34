"""PlayCanvas's SOG, versions 1 and 2: a meta.json and WebP images in which pixel i is Gaussian i."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec
import numpy as np

from tickcam.errors import SceneError
from tickcam.scene.formats.builder import (
    SH_REST_COUNTS,
    GaussiansBuilder,
    damaged_error,
    decode_smallest_three,
    row_blocks,
    sigmoid,
)
from tickcam.scene.formats.sog_storage import (
    META_NAME,
    SogFolder,
    SogStorage,
    SogZip,
    image_width,
    read_image,
)

ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")

# Its three codebooks take 15 kB.
META_BYTES_MAX = 1 << 20
# Writers round an image's sides up; this allows for rounding to powers of two.
_PADDING_FACTOR_MAX = 4
_PADDING_PIXELS_FREE = 1 << 16
_LABELS_MAX = 1 << 16
_LABELS_PER_ROW = 64
_PALETTE_PIXELS_MAX = _LABELS_MAX * SH_REST_COUNTS[3]
_FIRST_QUAT_TAG = 252


class _Entry(msgspec.Struct):
    files: Annotated[list[str], msgspec.Meta(min_length=1)]
    shape: list[int] = []
    mins: float | list[float] | None = None
    maxs: float | list[float] | None = None
    codebook: list[float | None] | None = None  # JavaScript writes null for a number that is not finite.

    def bounds(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        lows, highs = (np.array(each, np.float64).ravel() for each in (self.mins, self.maxs))
        if self.mins is None or self.maxs is None or not {len(lows), len(highs)} <= {1, channels}:
            raise damaged_error(f"{META_NAME} gives no valid range for {self.files[0]!r}")
        return np.broadcast_to(lows, channels), np.broadcast_to(highs, channels)

    def lookup_table(self, channels: int) -> np.ndarray:
        """Return the (256, channels) lookup table that decodes a byte."""
        if self.codebook is None:
            lows, highs = self.bounds(channels)
            return (lows + np.arange(256)[:, None] / 255 * (highs - lows)).astype(np.float32)
        values = np.full((256, channels), np.nan, np.float32)
        values[: len(self.codebook)] = np.array(self.codebook[:256], np.float64)[:, None]
        return values


class _Meta(msgspec.Struct):
    means: _Entry
    quats: _Entry
    scales: _Entry
    sh0: _Entry
    shN: _Entry | None = None
    version: int = 1
    count: int = 0
    model: str = "default"
    antialias: bool = False


class SogHeader(msgspec.Struct, frozen=True):
    count: int
    rest_count: int  # SH coefficients above degree 0.
    stored_bytes: int
    antialiased: bool


class Sog:
    """One SOG. Its header is known before any image is decoded."""

    def __init__(self, storage: SogStorage, meta_name: str) -> None:
        meta = _read_meta(storage.read(meta_name, META_BYTES_MAX))
        entries = [meta.means, meta.quats, meta.scales, meta.sh0, *([meta.shN] if meta.shN else [])]
        self.header = SogHeader(
            count=meta.means.shape[0] if meta.version == 1 and meta.means.shape else meta.count,
            stored_bytes=sum(map(storage.size, {name for entry in entries for name in entry.files})),
            rest_count=_rest_count(storage, meta.shN) if meta.shN else 0,
            antialiased=meta.antialias or meta.model == "antialiased",
        )
        self._storage = storage
        self._meta = meta

    def decode(self) -> GaussiansBuilder:
        builder = GaussiansBuilder(self.header.count, self.header.rest_count, self.header.stored_bytes)
        builder.antialiased = self.header.antialiased
        _decode_images(builder, self._storage, self._meta)
        return builder


def read_folder(meta_path: Path) -> GaussiansBuilder:
    if not meta_path.is_file():
        raise SceneError(f"this folder has no {META_NAME}, so it is no SOG. Give the splat file itself.")
    return Sog(SogFolder(meta_path.parent), meta_path.name).decode()


def read_zip(file: BinaryIO, size: int) -> GaussiansBuilder:
    return Sog(SogZip(file, size), META_NAME).decode()


def _read_meta(content: bytes) -> _Meta:
    try:
        fields = msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=dict)
        if "means" not in fields:
            raise SceneError(f"it is JSON, but not the {META_NAME} of a SOG. Give a splat file.")
        if fields.get("version", 1) not in (1, 2):
            raise SceneError(f"SOG version {fields['version']!r} is not supported. Export it as version 2.")
        meta = msgspec.convert(fields, _Meta)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged_error(f"it is not a valid {META_NAME} ({error})") from None
    if len(meta.means.files) != 2 or (meta.shN and len(meta.shN.files) != 2):
        raise damaged_error(f"{META_NAME} must name two images each for means and shN")
    return meta


def _decode_images(builder: GaussiansBuilder, storage: SogStorage, meta: _Meta) -> None:
    count = builder.count
    _read_means(builder, storage, meta.means)
    for rows, rgba in _pixel_blocks(storage, meta.quats.files[0], count):
        kept = (rgba[:, :3] / np.float32(255) - 0.5) * 2**0.5
        kept[rgba[:, 3] < _FIRST_QUAT_TAG] = np.nan
        builder.quats_wxyz[rows] = decode_smallest_three(kept, rgba[:, 3] % 4)
    scales = np.exp(meta.scales.lookup_table(3))
    for rows, rgba in _pixel_blocks(storage, meta.scales.files[0], count):
        builder.scales[rows] = np.take_along_axis(scales, rgba[:, :3], axis=0)
    colors = meta.sh0.lookup_table(4)
    colors[:, 3] = sigmoid(colors[:, 3]) if meta.version == 1 else np.arange(256) / 255
    for rows, rgba in _pixel_blocks(storage, meta.sh0.files[0], count):
        values = np.take_along_axis(colors, rgba, axis=0)
        builder.sh[rows, 0] = values[:, :3]
        builder.opacities[rows] = values[:, 3]
    if meta.shN:
        palette = _read_palette(storage, meta.shN, builder.rest_count)
        for rows, rgba in _pixel_blocks(storage, meta.shN.files[1], count):
            labels = rgba.view("<u2")[:, 0]
            if labels.max() >= len(palette):
                raise damaged_error(f"{meta.shN.files[1]!r} points past the end of the SH palette")
            builder.sh[rows, 1:] = palette[labels]
    if meta.model == "2dgs":
        builder.flatten_to_discs()


def _pixel_blocks(storage: SogStorage, name: str, count: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield an image's first `count` pixels in blocks of (rows, 4) bytes."""
    pixels = read_image(storage, name, _PADDING_FACTOR_MAX * count + _PADDING_PIXELS_FREE).reshape(-1, 4)
    if len(pixels) < count:
        raise damaged_error(f"{name!r} has {len(pixels):,} pixels for {count:,} Gaussians")
    return ((rows, pixels[rows]) for rows in row_blocks(count))


def _read_means(builder: GaussiansBuilder, storage: SogStorage, entry: _Entry) -> None:
    lows, highs = entry.bounds(3)
    low_bytes, high_bytes = (_pixel_blocks(storage, name, builder.count) for name in entry.files)
    for (rows, low), (_, high) in zip(low_bytes, high_bytes, strict=True):
        logs = lows + (low[:, :3] + 256.0 * high[:, :3]) * ((highs - lows) / 65535)
        builder.means[rows] = np.copysign(np.expm1(np.abs(logs)), logs)


def _rest_count(storage: SogStorage, entry: _Entry) -> int:
    """The palette's width gives the SH degree, which version 1 does not state."""
    width = image_width(storage, entry.files[0], _PALETTE_PIXELS_MAX)
    rest_count, left_over = divmod(width, _LABELS_PER_ROW)
    if left_over or rest_count not in SH_REST_COUNTS[1:4]:
        raise damaged_error(f"{entry.files[0]!r} is {width} pixels wide, not 192, 512 or 960")
    return rest_count


def _read_palette(storage: SogStorage, entry: _Entry, rest_count: int) -> np.ndarray:
    """Return the (labels, coefficients, 3) SH palette, which the Gaussians index by label."""
    image = read_image(storage, entry.files[0], _PALETTE_PIXELS_MAX)
    return entry.lookup_table(1)[:, 0][image.reshape(-1, rest_count, 4)[:, :, :3]]
