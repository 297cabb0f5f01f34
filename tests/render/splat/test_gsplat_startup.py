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

pytest.importorskip("gsplat")
pytest.importorskip("triton")

import gsplat
import torch

import tickcam
from benchmarks import gpu as benchmark
from benchmarks.stub_device import extension_of
from tests.support import splat_twin
from tests.support.gsplat_stand_in import Extension, stood_in
from tests.support.splat_scenes import random_cloud
from tests.support.worlds import empty_layer, posed_clouds
from tickcam.errors import BackendError
from tickcam.render.splat.gsplat import GsplatSplats, gpu


@pytest.fixture
def a_gpu(monkeypatch, tmp_path):
    """Make torch report a GPU."""
    card = types.SimpleNamespace(name="NVIDIA L4", total_memory=24 * 10**9)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", {0: card}.__getitem__)
    monkeypatch.setattr(gpu, "cache_dir", lambda: tmp_path)
    monkeypatch.setenv("PATH", os.environ["PATH"])  # Restores it afterwards.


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
