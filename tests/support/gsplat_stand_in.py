"""Runs the gsplat back end's own code with no GPU.

gsplat's real Python wrappers run, with their signatures and shape assertions. Only its compiled extension is
replaced, by its own torch functions, and the Triton kernels run under TRITON_INTERPRET=1.
"""

import contextlib
import functools
import sys
import types
from unittest import mock

import gsplat
import torch
from gsplat.cuda import _torch_impl as reference

from tests.support.interpreter import InterpretedDevice
from tickcam.render.splat.gsplat import GsplatSplats, blend, gpu

NO_GPU = gpu.Gpu(device="cpu", model="stand-in", memory_bytes=8 * 10**9, gsplat_version=gsplat.__version__)


def _require(dtype, *tensors):
    """The extension takes raw pointers of one type."""
    assert all(tensor.dtype == dtype and tensor.is_contiguous() for tensor in tensors)


class Extension:
    """What gsplat 1.5.3's `_C` offers the back end. What CUDA leaves unwritten is NaN here."""

    CameraModelType = str
    PINHOLE = "pinhole"

    @staticmethod
    def projection_ewa_3dgs_fused_fwd(means, covars, quats, scales, opacities, viewmats, Ks, *options):
        width, height, eps2d, near, far, radius_clip, compensated, model = options
        _require(torch.float32, means, quats, scales, opacities, viewmats, Ks)
        assert covars is None and radius_clip == 0 and len(means) > 0
        assert (type(width), type(height), type(compensated)) == (int, int, bool)
        covars, _ = reference._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
        cameras = [  # One at a time, since torch rounds differently in a batch and the CUDA kernel does not.
            reference._fully_fused_projection(
                means, covars, T[None], K[None], width, height, eps2d, near, far, True, model
            )
            for T, K in zip(viewmats, Ks, strict=True)
        ]
        radii, *floats, compensations = (torch.cat(part).contiguous() for part in zip(*cameras, strict=True))
        radii[(opacities * (compensations if compensated else 1) < 1 / 255).expand(radii.shape[:2])] = 0
        for array in floats:
            array[(radii <= 0).any(dim=-1)] = torch.nan
        return radii, *floats, compensations if compensated else None

    @staticmethod
    def spherical_harmonics_fwd(degree, dirs, coeffs, masks):
        _require(torch.float32, dirs, coeffs)
        _require(torch.bool, masks)
        return reference._spherical_harmonics(degree, dirs, coeffs).masked_fill(~masks[..., None], torch.nan)

    @staticmethod
    def intersect_tile(means2d, radii, depths, image_ids, gaussian_ids, images, *options):
        *grid, sort, segmented = options
        _require(torch.float32, means2d, depths)
        _require(torch.int32, radii)
        assert means2d.dim() == 3 and len(means2d) == images and sort and not segmented
        assert all(type(number) is int for number in (images, *grid))
        counts, keys, ids = reference._isect_tiles(means2d, radii, depths, *grid, sort=False)
        keys, order = torch.sort(keys, stable=True)  # As CUB's radix sort is.
        return counts, keys, ids[order]

    @staticmethod
    def intersect_offset(keys, images, columns, rows):
        _require(torch.int64, keys)
        return reference._isect_offset_encode(keys, images, columns, rows).contiguous()


@contextlib.contextmanager
def extension_of(compiled):
    """Make this what gsplat's build gave. mock.patch.dict would also forget all modules imported inside."""
    name = "gsplat.cuda._backend"
    before = sys.modules.get(name)
    sys.modules[name] = types.SimpleNamespace(_C=compiled)
    try:
        yield
    finally:
        del sys.modules[name]
        if before:
            sys.modules[name] = before


# Making one draws a test scene, and leaves no state behind.
_warmed = functools.cache(GsplatSplats)


@contextlib.contextmanager
def stood_in(device=None):
    """Yield a working back end, on `device` or else on an `InterpretedDevice` that all such back ends share.

    Any other `GsplatSplats()` made in this process meanwhile works too.
    """
    with (
        extension_of(Extension),
        mock.patch.object(gpu, "open_gpu", return_value=NO_GPU),
        mock.patch("tickcam.render.splat.gsplat.open_device", lambda _: device or InterpretedDevice()),
        mock.patch.object(blend, "STEP", 32),
    ):
        yield GsplatSplats() if device else _warmed()
