"""The arrays that a splat decoder fills block by block, their size limits, and helpers for the decoders.

Decoders raise SceneError with the cause and the fix; `load_splats` adds the file's name.
"""

from collections.abc import Iterator

import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry.color import linear_to_srgb, linear_to_srgb_slope
from tickcam.scene.gaussians import GAUSSIANS_MAX, SH_C0, Gaussians

# 36 million Gaussians at SH degree 3.
DECODED_BYTES_MAX = 8 << 30
# Stops decompression bombs. Real captures grow 10 to 30 times; small generated ones, far more.
EXPANSION_MAX = 300
EXPANSION_FREE_BYTES = 256 << 20
# A block's temporaries stay in cache, and add little to the peak memory.
BLOCK_ROWS = 8192

SH_REST_COUNTS = (0, 3, 8, 15, 24)  # Coefficients above degree 0 (3DGS's `f_rest`), by SH degree.
SH_REST_KEPT_MAX = 15  # Renderers stop at degree 3.
DOWNLOAD_AGAIN = "Download or export it again."

_SRGB_WARNING = "its linear colours were converted to sRGB, so overlaps blend a little darker."
_FLOATS_BESIDE_SH = 11
_MEAN_ERROR_MAX = 1e-4  # The rounding error allowed in a float32 mean, in the file's units.
# For each omitted component, where each slot of a quaternion lies in (a, b, c, omitted).
_SLOTS = np.array([[3, 0, 1, 2], [0, 3, 1, 2], [0, 1, 3, 2], [0, 1, 2, 3]])


def damaged_error(cause: str) -> SceneError:
    return SceneError(f"the file is damaged: {cause}. {DOWNLOAD_AGAIN}")


def truncated_error(cause: str) -> SceneError:
    return SceneError(f"the file is cut off: {cause}. {DOWNLOAD_AGAIN}")


def describe_placeholder(start: bytes) -> str | None:
    """Given a file's first bytes, say so if it is what a failed download leaves."""
    if not start:
        return f"the file is empty. {DOWNLOAD_AGAIN}"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the data. Run `git lfs pull`."
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "it is a web page, not the data. Download the raw file."
    return None


def row_blocks(count: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK_ROWS, count)) for start in range(0, count, BLOCK_ROWS))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


def decode_smallest_three(kept: np.ndarray, omitted: np.ndarray) -> np.ndarray:
    """Return (N, 4) unit quaternions from their (N, 3) smallest components and the (N,) omitted index."""
    largest = np.sqrt(np.maximum(0, 1 - np.einsum("ij,ij->i", kept, kept)))
    return np.take_along_axis(np.column_stack([kept, largest]), _SLOTS[omitted], axis=1)


def check_gaussian_count(count: int) -> None:
    if count <= 0:
        raise SceneError("it holds no Gaussians. Export a trained splat.")
    if count > GAUSSIANS_MAX:
        raise SceneError(
            f"it declares {count:,} Gaussians, and the limit is {GAUSSIANS_MAX:,}. "
            "Prune or crop the capture; if it is not that large, the file is damaged."
        )


class GaussiansBuilder:
    """Preallocated arrays for a decoder. Until `finish`, values need not be finite, nor quaternions unit."""

    def __init__(self, count: int, rest_count: int, file_bytes: int) -> None:
        check_gaussian_count(count)
        self.count = count
        self.rest_count = min(rest_count, SH_REST_KEPT_MAX)
        decoded_bytes = count * 4 * (_FLOATS_BESIDE_SH + 3 * (1 + self.rest_count))
        if decoded_bytes > DECODED_BYTES_MAX:
            raise SceneError(
                f"its {count:,} Gaussians would take {decoded_bytes / 2**30:.1f} GiB, and the limit is "
                f"{DECODED_BYTES_MAX >> 30} GiB. Prune or crop the capture, or lower its SH degree."
            )
        if decoded_bytes > max(EXPANSION_FREE_BYTES, EXPANSION_MAX * file_bytes):
            raise SceneError(
                f"it declares {count:,} Gaussians in {file_bytes:,} bytes, past the limit of "
                f"{EXPANSION_MAX}-fold compression, so it is cut off or damaged. {DOWNLOAD_AGAIN}"
            )
        self.means: np.ndarray = np.empty((count, 3), np.float32)
        self.quats_wxyz = np.empty((count, 4), np.float32)
        self.scales = np.empty((count, 3), np.float32)
        self.opacities = np.empty(count, np.float32)
        self.sh = np.empty((count, 1 + self.rest_count, 3), np.float32)
        self.up: str | None = None
        self.antialiased = False
        self.warnings: list[str] = []  # `load_splats` issues them, with the file's name.

    def set_means(self, rows: slice, means: np.ndarray) -> None:
        """Store means. If float32 would round one too far, switch all of them to float64."""
        if means.dtype == np.float64 and self.means.dtype == np.float32:
            errors = np.abs(means.astype(np.float32) - means)
            if (errors[np.isfinite(errors)] > _MEAN_ERROR_MAX).any():
                self.means = self.means.astype(np.float64)
        self.means[rows] = means

    def flatten_to_discs(self, rows: slice = slice(None)) -> None:
        """Make 2DGS discs: thin along the third axis, but with a covariance that is still invertible."""
        self.scales[rows, 2] = 1e-3 * np.minimum(self.scales[rows, 0], self.scales[rows, 1])

    def encode_as_srgb(self, rows: slice) -> None:
        """Convert linear base colours exactly, and scale the rest of the SH by the curve's slope there."""
        for block in row_blocks(rows.stop - rows.start):
            sh = self.sh[rows][block]
            linear = 0.5 + SH_C0 * sh[:, :1]
            sh[:, 1:] *= linear_to_srgb_slope(linear)
            sh[:, :1] = (linear_to_srgb(linear) - 0.5) / SH_C0
        if _SRGB_WARNING not in self.warnings:
            self.warnings.append(_SRGB_WARNING)

    def finish(self) -> Gaussians:
        """Normalize the quaternions and drop the Gaussians that are not finite, compacting in place."""
        arrays = (self.means, self.quats_wxyz, self.scales, self.opacities, self.sh)
        kept = 0
        for rows in row_blocks(self.count):
            quats = self.quats_wxyz[rows]
            quats /= np.sqrt(np.einsum("ij,ij->i", quats, quats, dtype=np.float64))[:, None]
            valid = np.ones(len(quats), bool)
            for array in arrays:
                finite = np.isfinite(array[rows].astype(np.float32, copy=False))
                if not finite.all():
                    valid &= finite.reshape(len(valid), -1).all(axis=1)
            end = kept + int(np.count_nonzero(valid))
            if end != rows.stop:
                for array in arrays:
                    array[kept:end] = array[rows][valid]
            kept = end
        if kept == 0:
            raise SceneError(
                f"all {self.count:,} of its Gaussians have non-finite values or a zero quaternion. "
                "Training may have diverged; export it again."
            )
        if kept < self.count:
            self.warnings.append(
                f"dropped {self.count - kept:,} of {self.count:,} Gaussians "
                "for non-finite values or a zero quaternion."
            )
        return Gaussians(
            means=self.means[:kept],
            quats_wxyz=self.quats_wxyz[:kept],
            scales=self.scales[:kept],
            opacities=self.opacities[:kept],
            sh=self.sh[:kept],
            up=self.up,
            antialiased=self.antialiased,
        )
