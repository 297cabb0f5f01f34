"""`make gpu-check` in miniature, so that its code has run before it meets a GPU."""

import dataclasses
import subprocess
import time
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("gsplat")
pytest.importorskip("triton")

import gsplat
import torch
import triton

from benchmarks import bare_gsplat, generated_data, gpu, gpu_check, workloads
from benchmarks.measure import Row
from benchmarks.stub_device import StubDevice
from tests.support import sims, splat_twin
from tests.support.gsplat_stand_in import stood_in
from tests.support.splat_scenes import random_cloud
from tests.support.worlds import empty_layer, posed_clouds

TINY = gpu.Setup(seconds=0, shrink=8, in_flight=2, many=2, environments=3, gaussians=40, rounds=1, workers=0)
# The `cpu` back ends stand in wherever only the names would differ.
TINY_ON_CPU = dataclasses.replace(TINY, mesh="cpu", splat="cpu", device="cpu")
PARTS = {part.name: part for part in (gpu_check.BUILD, *gpu_check.MEANWHILE, *gpu_check.PARTS)}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    generated_data.write_stand_ins(folder, gaussians=600)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TICKCAM_DATA", str(folder))
        patch.setenv("TICKCAM_FLAT", str(folder / workloads.WATCHED.path))
        patch.setattr("benchmarks.real_flat.streamed_sog.chunk_paths", lambda _: [])
        yield


def rows_of(name, setup):
    return [Row(**row) for row in gpu_check.collect_rows(PARTS[name].function, dataclasses.asdict(setup))]


@pytest.mark.parametrize(("name", "count"), [("watched", 1), ("preset", 2), ("many", 1), ("flat", 2)])
def test_a_workload_compares_the_same_state_with_the_cpus(generated, monkeypatch, name, count):
    monkeypatch.setattr(gpu, "WATCHED_PER_S_MIN", 1e-9)
    rows = rows_of(name, TINY_ON_CPU)
    assert [(row.met, "inf dB against the CPU" in row.result) for row in rows] == [(True, True)] * count


def test_the_environments_run_on_the_gpu_pipeline(generated):
    with stood_in():
        (row,) = rows_of("environments", TINY)
    assert row.target == "20,000 frames/s, 40 dB"
    assert 40 <= float(row.result.split()[-5]) < np.inf


def test_the_conformance_rows_name_what_is_missing():
    opengl, meshes = rows_of("opengl", TINY_ON_CPU)
    splats, pipeline = rows_of("conformance", TINY_ON_CPU)
    assert meshes.met and splats.met
    assert (pipeline.ours, pipeline.met) == ("0 of 0 claims hold", False)
    assert opengl.met or "only in software" in opengl.result


def test_auto_is_a_miss_where_it_falls_back(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert [(row.ours, row.met) for row in rows_of("auto", TINY)] == [("cpu", False)] * 2


def test_a_different_picture_misses_whatever_its_speed():
    grey = np.full((4, 4, 3), 100, np.uint8)
    fast = Row("work", "fast", met=True)
    assert [gpu.compared(fast, grey + levels, grey).met for levels in (2, 3)] == [True, False]


def test_bare_gsplat_is_given_the_same_view(monkeypatch):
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
    with stood_in():
        (row,) = bare_gsplat.rows(dataclasses.replace(TINY, shrink=50))
    assert float(row.peer.split()[1]) >= 45 and float(row.result.split()[-5]) >= 40


def test_parts_that_fail_or_overrun_leave_the_others_their_turn(monkeypatch):
    monkeypatch.delenv("TICKCAM_DATA", raising=False)
    monkeypatch.delenv("TICKCAM_FLAT", raising=False)
    monkeypatch.setattr(generated_data, "write_stand_ins", lambda folder: None)
    monkeypatch.setattr(gpu_check, "BUILD", PARTS["flat"])  # With no flat, it has one row and no miss.
    monkeypatch.setattr(gpu_check, "MEANWHILE", [PARTS["warm-up"]._replace(limit_s=0.1)])
    data, _, overrun, failed, flat, _ = gpu_check.rows(TINY_ON_CPU, [PARTS["watched"], PARTS["flat"]])
    assert "GENERATED" in data.ours
    assert overrun.met is False and "Not done in 0 s" in overrun.result
    assert failed.met is False and "scene.xml" in failed.result
    assert "TICKCAM_FLAT is not set" in flat.ours
    (late,) = gpu_check.run_part(PARTS["flat"], TINY_ON_CPU, deadline=time.monotonic())
    assert late.met is False


def test_with_no_gpu_it_says_so_and_runs_nothing_else(generated, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(gpu_check, "MEANWHILE", gpu_check.MEANWHILE[:1])
    assert gpu_check.main([]) == 1
    *_, data, build, total = capsys.readouterr().out.splitlines()
    assert data.startswith("| Data") and total.startswith("| In all")
    assert 'splat="gsplat" needs' in build and build.endswith("MISSED |")


def test_the_build_and_the_warm_up_report_their_time(generated):
    with stood_in():
        build, warm_up = rows_of("build", TINY) + rows_of("warm-up", TINY)
    assert build.work.endswith("for the stand-in") and warm_up.ours.endswith("s")


def test_kernels_are_compiled_ahead_for_the_gpus_architecture(generated, monkeypatch):
    architectures = set()

    def note_kernel(device, kernel, *_):
        architectures.add(triton.runtime.driver.active.get_current_target().arch)
        device.compiled[kernel.__name__] = [kernel]

    monkeypatch.setattr(StubDevice, "run_kernel", note_kernel)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 9))
    (row,) = rows_of("kernels", TINY)
    assert architectures == {89} and int(row.work.split()[3]) >= 10


def test_make_runs_a_plain_python_and_no_installer(tmp_path):
    command = ["make", "--dry-run", "gpu-check", f"VENV={tmp_path}/none"]
    run = subprocess.run(command, cwd=sims.ROOT, capture_output=True, text=True, check=True, timeout=60)
    assert [line.strip() for line in run.stdout.splitlines() if "make" not in line] == [
        "python3 -m benchmarks.gpu_check"
    ]
