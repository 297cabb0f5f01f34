"""The gsplat back end's start-up: what it compiles and uploads, and its errors when something is missing."""

import fcntl
import functools
import os
import subprocess
import sys
import types
from unittest import mock

import numpy as np
import pytest
from msgspec.structs import replace

pytest.importorskip("gsplat")
pytest.importorskip("triton")

import gsplat
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

import tickcam
from benchmarks import gpu as benchmark
from tests.support import splat_twin
from tests.support.gsplat_stand_in import Extension, extension_of, stood_in
from tests.support.splat_scenes import plain_cloud, random_cloud
from tests.support.worlds import empty_layer, posed_clouds
from tickcam.errors import BackendError, GpuMemoryError, SceneError
from tickcam.render.splat.gsplat import GsplatSplats, blend, gpu, scene


def draw_cloud(backend, posed, **changes):
    view = posed.view((3, 0, 0), (0, 0, 0), **{"width": 8, "height": 8, "focal": 8.0} | changes)
    return backend.load(posed.world, posed.assets).draw([view], [empty_layer(view)])[0]


def specialized(launch, target):
    """Return what Triton makes of a launch's arguments before it looks for a compiled kernel."""
    kernel, args, options = launch
    bind = create_function_from_signature(kernel.signature, kernel.params, make_backend(target))
    return bind(*args, **options)


@pytest.fixture
def a_gpu(monkeypatch, tmp_path):
    """Make torch report a GPU."""
    card = types.SimpleNamespace(name="NVIDIA L4", total_memory=24 * 10**9)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", {0: card}.__getitem__)
    monkeypatch.setattr(gpu, "cache_dir", lambda: tmp_path)
    monkeypatch.setenv("PATH", os.environ["PATH"])  # Restores it afterwards.


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_as_they_are_launched(capability):
    launches = []
    target = GPUTarget("cuda", capability, 32)
    with stood_in(blend.STEP, launches):
        assert [kernel.__name__ for kernel, _, _ in launches] == ["write_footprints", "blend"] * 2
    for launch in launches:
        kernel, _, keywords = launch
        options, *types = kernel._pack_args(make_backend(target), keywords, *specialized(launch, target))
        compiled = triton.compile(ASTSource(kernel, *types), target=target, options=vars(options))
        assert f".target sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]


def test_no_scene_needs_a_kernel_that_the_constructor_did_not_compile():
    launches = []
    target = GPUTarget("cuda", 80, 32)
    with stood_in(launches=launches) as backend:
        warm = [specialized(launch, target)[1:] for launch in launches]
        # Triton specialises on ints that are 1 or multiples of 16, and on the alignment of pointers.
        clouds = (random_cloud(count, count, count % 4, size=0.3) for count in (16, 1, 7))
        draw_cloud(backend, posed_clouds(*clouds, scale=1, tint=(1, 1, 0)), rect=(1, 1, 3, 5))
        draw_cloud(backend, posed_clouds(plain_cloud([(0, 0, 0)], 0.1)), focal=2000.0)
    assert len(launches) == 10
    assert all(specialized(launch, target)[1:] in warm for launch in launches)


def test_a_new_world_of_the_same_assets_uploads_nothing():
    posed = posed_clouds(random_cloud(0, 10, size=0.5))
    with stood_in() as backend, mock.patch.object(scene, "upload", wraps=scene.upload) as upload:
        assert draw_cloud(backend, posed).rgb[..., 0].any()
        (splat,) = posed.world.splats
        posed.world = replace(posed.world, splats=(replace(splat, tint=(0, 1, 1), pos=(0, 0.1, 0)),) * 2)
        assert not draw_cloud(backend, posed).rgb[..., 0].any()
    assert upload.call_count == 1


def test_without_the_extra_it_imports_and_says_what_to_install():
    script = (
        "import sys; sys.modules.update(torch=None, gsplat=None, triton=None)\n"
        "from tickcam.render.splat.gsplat import GsplatSplats; print(GsplatSplats.batch); GsplatSplats()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert run.stdout == "16\n"
    assert "BackendError" in (last := run.stderr.splitlines()[-1]) and 'pip install ".[cuda]"' in last


def test_it_says_when_torch_has_no_cuda_or_no_gpu(a_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    with pytest.raises(BackendError, match="finds none with CUDA_VISIBLE_DEVICES='5'"):
        GsplatSplats()
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(BackendError, match="Install a CUDA build of torch"):
        GsplatSplats()


@pytest.fixture
def unbuilt(a_gpu, monkeypatch, tmp_path):
    """Let gsplat's own first-use code run afresh, and return the torch module whose tools it takes."""
    from torch.utils import cpp_extension

    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setenv("MAX_JOBS", "1")
    monkeypatch.setitem(sys.modules, "gsplat.csrc", None)
    with extension_of(None):
        placeholder = sys.modules.pop("gsplat.cuda._backend")
        yield cpp_extension
        sys.modules["gsplat.cuda._backend"] = placeholder


def test_it_says_when_there_is_no_nvcc(unbuilt):
    with (
        mock.patch.object(unbuilt, "_find_cuda_home", return_value=None),
        pytest.raises(BackendError, match=r"nvcc, and found none\. Install the CUDA toolkit 13\.0"),
    ):
        GsplatSplats()


def test_gsplats_build_reaches_torch_and_a_failure_is_explained(unbuilt, tmp_path):
    """gsplat calls a private function of torch's, whose signature changes, so only the compiler is mocked."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch()

    failure = RuntimeError("nvcc fatal: out of patience")
    with (
        mock.patch.object(unbuilt, "_find_cuda_home", return_value=str(tmp_path)),
        mock.patch.object(unbuilt, "_write_ninja_file_and_build_library", side_effect=failure),
        pytest.raises(BackendError, match=r"(?s)could not build.*out of patience"),
    ):
        GsplatSplats()


def test_only_one_worker_builds_at_a_time(a_gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "BUILD_WAIT_S_MAX", 0)
    with extension_of(Extension):
        with (tmp_path / "gsplat-build.lock").open("w") as other:
            fcntl.flock(other, fcntl.LOCK_EX)
            with pytest.raises(BackendError, match="Another process has been building"):
                gpu.open_gpu()
        found = gpu.open_gpu()
    assert (found.device, found.model, found.gsplat_version) == ("cuda:0", "NVIDIA L4", gsplat.__version__)


def test_a_gpu_that_fails_or_draws_nothing_is_refused():
    with stood_in() as backend:
        assert backend.hardware == "stand-in" and gsplat.__version__ in backend.version
        with mock.patch.object(blend, "blend", mock.MagicMock()) as kernel:
            with pytest.raises(BackendError, match="drew a test scene wrongly"):
                GsplatSplats()
            kernel.__getitem__.side_effect = RuntimeError("Failed to find C compiler")
            with pytest.raises(BackendError, match="Failed to find C compiler"):
                GsplatSplats()


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: out of memory")])
def test_running_out_of_memory_is_a_named_and_recoverable_error(error):
    posed = posed_clouds(random_cloud(0, 10, size=0.5))
    with stood_in() as backend:
        with (
            mock.patch.object(torch, "tensor", side_effect=error),
            pytest.raises(GpuMemoryError, match=r"a splat of 10 Gaussians.*It has 8,000 MB.*Prune"),
        ):
            draw_cloud(backend, posed)
        with (
            mock.patch.object(Extension, "intersect_tile", side_effect=error),
            pytest.raises(GpuMemoryError, match=r"drawing 10 Gaussians in views of 8x8.*resolution"),
        ):
            draw_cloud(backend, posed)
        assert draw_cloud(backend, posed).rgb.any()


def test_bad_shapes_and_scenes_past_a_limit_are_refused(monkeypatch):
    cloud = random_cloud(0, 10, size=0.5)
    with stood_in() as backend:
        with pytest.raises(SceneError, match="shapes of Gaussians"):
            draw_cloud(backend, posed_clouds(cloud | {"scales": cloud["scales"][1:]}))
        for name, limit in (("ENTRIES_MAX", 2), ("WORLD_GAUSSIANS_MAX", 9)):
            monkeypatch.setattr(scene, name, limit)
            with pytest.raises(SceneError, match=f"past the limit of {limit} "):
                draw_cloud(backend, posed_clouds(cloud))


def test_the_benchmark_exits_with_the_reason_where_there_is_no_cuda(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(SystemExit, match=r"needs a GPU.*built without it"):
        next(benchmark.rows())


def test_the_benchmark_runs_in_miniature(monkeypatch):
    """gsplat has no torch function that blends, so the twin draws for `rasterization`, from its arguments."""

    def rasterization(means, quats, scales, opacities, sh, viewmats, Ks, width, height, **options):
        names = random_cloud(0, 1)
        tensors = (means, quats, scales, opacities, sh)
        posed = posed_clouds({name: each.numpy() for name, each in zip(names, tensors, strict=True)})
        (fx, _, cx), (_, fy, cy), _ = Ks[0].tolist()
        camera = {"fx": fx, "fy": fy, "cx": cx - 0.5, "cy": cy - 0.5, "width": width, "height": height}
        camera |= {"clip_m": options["near_plane"], "T_world_camera": np.linalg.inv(viewmats[0].numpy())}
        view = posed.view((0, 0, 0), (1, 0, 0), **camera)
        rgb = splat_twin.draw(posed.world, posed.assets, view, empty_layer(view)).rgb
        return torch.tensor(rgb[None] / 255), None, {}

    monkeypatch.setattr(
        gsplat, "rasterization", mock.create_autospec(gsplat.rasterization, side_effect=rasterization)
    )
    monkeypatch.setattr(benchmark, "race", functools.partial(benchmark.race, rounds=1, turn_s=0.01))
    monkeypatch.setattr(benchmark, "IN_FLIGHT", 2)
    intrinsics = tickcam.Intrinsics(width=12, height=9, fx=9, fy=9, cx=5.5, cy=4)
    with stood_in():
        drawing, service = benchmark.rows(benchmark.Job(40, intrinsics, frames=3, workers=0, device="cpu"))
    assert "dB alike" in drawing.peer and service.result == "3 frames, 2 in flight"
