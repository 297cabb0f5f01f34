"""Runs the gsplat back end's own code with no GPU.

gsplat's real Python wrappers run, with their signatures and shape assertions. Only its compiled extension is
replaced, and the Triton kernels run under Triton's interpreter.
"""

import contextlib
import functools

import numpy as np
import torch
from gsplat.cuda import _torch_impl as reference

from benchmarks.stub_device import gsplat_without_a_gpu
from tests.support.interpreter import InterpretedDevice
from tickcam.render.splat.gsplat import GsplatSplats


def _require(dtype, *tensors):
    """The extension takes raw pointers of one type."""
    assert all(tensor.dtype == dtype and tensor.is_contiguous() for tensor in tensors)


class Extension:
    """What the back end calls of gsplat 1.5.3's `_C`."""

    @staticmethod
    def intersect_tile(means2d, radii, depths, image_ids, gaussian_ids, images, *options):
        """As `reference._isect_tiles` for one image, without its loops. Ties keep their order, as in CUB."""
        side, columns, rows, sort, segmented = options
        _require(torch.float32, means2d, depths)
        _require(torch.int32, radii)
        assert means2d.dim() == 3 and len(means2d) == images == 1 and sort and not segmented
        assert all(type(number) is int for number in (images, side, columns, rows))
        (seen,) = np.nonzero((radii[0].numpy() > 0).all(axis=1))
        centers = means2d[0].numpy()[seen] / np.float32(side)
        halves = radii[0].numpy()[seen].astype(np.float32) / np.float32(side)
        firsts = np.floor(centers - halves).clip(0, (columns, rows)).astype(int)
        sizes = np.ceil(centers + halves).clip(0, (columns, rows)).astype(int) - firsts
        areas = sizes.prod(axis=1)
        box = np.arange(len(seen)).repeat(areas)
        row, column = np.divmod(np.arange(len(box)) - (areas.cumsum() - areas)[box], sizes[box, 0])
        tiles = (firsts[box, 1] + row) * columns + firsts[box, 0] + column
        keys = tiles << 32 | depths[0].numpy().view(np.uint32)[seen[box]]
        order = np.argsort(keys, kind="stable")
        counts = np.zeros(depths.shape, np.int32)
        counts[0, seen] = areas
        return (
            torch.tensor(counts),
            torch.tensor(keys[order]),
            torch.tensor(seen[box[order]], dtype=torch.int32),
        )

    @staticmethod
    def intersect_offset(keys, images, columns, rows):
        _require(torch.int64, keys)
        return reference._isect_offset_encode(keys, images, columns, rows).contiguous()


# Making one draws a test scene, and leaves no state behind.
_warmed = functools.cache(GsplatSplats)


@contextlib.contextmanager
def stood_in(device=None):
    """Yield a working back end, on `device` or else on an `InterpretedDevice` that all such back ends share.

    Any other `GsplatSplats()` made in this process meanwhile works too.
    """
    with gsplat_without_a_gpu(Extension, lambda: device or InterpretedDevice()):
        yield GsplatSplats() if device else _warmed()
