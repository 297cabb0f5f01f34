"""What the gsplat back end uploads, and its errors when a GPU fails or a scene does not fit."""

from unittest import mock

import pytest
from msgspec.structs import replace

pytest.importorskip("gsplat")
pytest.importorskip("triton")

import torch

from benchmarks.stub_device import stubbed_backends
from tests.support.gsplat_stand_in import Extension, stood_in
from tests.support.interpreter import InterpretedDevice
from tests.support.splat_scenes import random_cloud
from tests.support.worlds import empty_layer, posed_clouds
from tickcam.errors import BackendError, GpuMemoryError, SceneError
from tickcam.render.splat import packing
from tickcam.render.splat.gsplat import GsplatSplats, buffers, scene, sort

CLOUD = random_cloud(0, 10, size=0.5)


@pytest.fixture
def backend():
    with stood_in() as backend:
        yield backend


def draw_cloud(backend, posed, focal=8.0, **options):
    view = posed.view((3, 0, 0), (0, 0, 0), width=8, height=8, focal=focal, **options)
    return backend.load(posed.world, posed.assets).draw([view], [empty_layer(view)])[0]


def test_no_scene_needs_a_kernel_that_the_constructor_did_not_compile():
    with stubbed_backends(80) as device:
        backend = GsplatSplats()
        warm = {name: list(variants) for name, variants in device.compiled.items()}
        # Triton specializes on integers that are 1 or multiples of 16, and on the alignment of pointers.
        clouds = (random_cloud(count, count, count % 4, size=0.3) for count in (16, 1, 7))
        draw_cloud(backend, posed_clouds(*clouds, scale=1, tint=(1, 1, 0)), rect=(1, 1, 3, 5))
        draw_cloud(backend, posed_clouds(CLOUD), focal=2000.0)
    assert len(warm) == 3 and device.compiled == warm


def test_a_new_world_of_the_same_assets_uploads_no_gaussians(backend):
    posed = posed_clouds(CLOUD)
    with mock.patch.object(buffers, "upload", wraps=buffers.upload) as upload:
        assert draw_cloud(backend, posed).rgb[..., 0].any()
        (splat,) = posed.world.splats
        posed.world = replace(posed.world, splats=(replace(splat, tint=(0, 1, 1), pos=(0, 0.1, 0)),) * 2)
        assert not draw_cloud(backend, posed).rgb[..., 0].any()
    assert upload.call_count == 1


def test_a_gpu_that_fails_or_draws_nothing_is_refused(backend):
    assert backend.hardware == "stand-in" and backend.gpu.gsplat_version in backend.version
    with (
        mock.patch.object(scene.SortedSplats, "blend"),
        pytest.raises(BackendError, match="drew a test scene wrongly"),
    ):
        GsplatSplats()
    failure = RuntimeError("Failed to find C compiler")
    with (
        mock.patch.object(InterpretedDevice, "run_kernel", side_effect=failure),
        pytest.raises(BackendError, match="Failed to find C compiler"),
    ):
        GsplatSplats()


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: out of memory")])
def test_running_out_of_memory_is_a_named_and_recoverable_error(backend, error):
    posed = posed_clouds(CLOUD)
    with (
        mock.patch.object(backend.device, "constant", side_effect=error),
        pytest.raises(GpuMemoryError, match=r"a splat of 10 Gaussians.*It has 8,000 MB.*Prune"),
    ):
        draw_cloud(backend, posed)
    with (
        mock.patch.object(Extension, "intersect_tile", side_effect=error),
        pytest.raises(GpuMemoryError, match=r"drawing 10 Gaussians in a view of 8x8.*resolution"),
    ):
        draw_cloud(backend, posed)
    assert draw_cloud(backend, posed).rgb.any()


def test_bad_shapes_and_scenes_past_a_limit_are_refused(backend, monkeypatch):
    with pytest.raises(SceneError, match="shapes of Gaussians"):
        draw_cloud(backend, posed_clouds(CLOUD | {"scales": CLOUD["scales"][1:]}))
    monkeypatch.setattr(sort, "ENTRIES_MAX", 2)
    with pytest.raises(GpuMemoryError, match="more than 2 pairs of a footprint and a tile"):
        draw_cloud(backend, posed_clouds(CLOUD))
    monkeypatch.setattr(packing, "WORLD_GAUSSIANS_MAX", 9)
    with pytest.raises(SceneError, match="past the limit of 9"):
        draw_cloud(backend, posed_clouds(CLOUD))
