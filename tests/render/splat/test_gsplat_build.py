"""gsplat's build, with real processes: its progress, its deadlines, and what an interruption leaves."""

import contextlib
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("ninja")

from tests.support import sims
from tests.support.stand_in_build import SOURCES, StandInBuild, built_library
from tickcam.diagnostics.probes import probe
from tickcam.errors import BackendError, WorkerError
from tickcam.machine import cache_dir
from tickcam.pool import supervisor
from tickcam.pool.pool import private_pool
from tickcam.render.splat.gsplat import build
from tickcam.render.startup import display
from tickcam.render.startup.progress import ProgressPipe, reporting_to

BUILD = """
import os, pathlib
from tickcam.render.splat.gsplat import build
build.built_library(pathlib.Path(os.environ["STAND_IN_BUILD"], "cuda"), "stand-in", "13.0")
"""
POOL = """
import sys
from tickcam.pool.pool import private_pool
pool = private_pool(1, mesh="building", splat="cpu")
sys.stdin.read()
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    made = StandInBuild(tmp_path)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/kernels").symlink_to(cache_dir() / "kernels")
    monkeypatch.setenv("STAND_IN_BUILD", str(tmp_path))
    monkeypatch.setenv("TICKCAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(made.site)
    return made


@contextlib.contextmanager
def second_file(stand_in, behavior):
    flag = stand_in.folder / f"b.cu.{behavior}"
    flag.touch()
    try:
        yield
    finally:
        flag.unlink()


def are_gone(processes):
    return not any(map(sims.is_running, processes))


def assert_it_resumes(stand_in):
    assert built_library().read_text().split() == list(SOURCES)
    assert stand_in.compiled() == ["a.cu", "b.cu", *SOURCES[1:]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_compiler_and_the_next_start_resumes(stand_in, number):
    with second_file(stand_in, "stall"), sims.process("-c", BUILD) as program:
        processes = stand_in.wait_until_compiling("b.cu")
        assert "ninja" in [each.name() for each in processes]
        program.send_signal(number)
        sims.eventually(lambda: are_gone(processes))
    assert_it_resumes(stand_in)


def test_killing_the_builder_with_its_parent_leaves_no_compiler(stand_in):
    """Ray ends a worker's children so."""
    with second_file(stand_in, "stall"), sims.process("-c", BUILD) as program:
        processes = stand_in.wait_until_compiling("b.cu")
        program.send_signal(signal.SIGSTOP)
        processes[0].kill()
        program.kill()
        sims.eventually(lambda: are_gone(processes))


def test_killing_a_workers_parent_leaves_no_compiler(stand_in):
    with second_file(stand_in, "stall"), sims.process("-c", POOL) as program:
        processes = stand_in.wait_until_compiling("b.cu")
        assert processes[0].parent().ppid() == program.pid
        program.kill()
        sims.eventually(lambda: are_gone(processes))


@pytest.mark.parametrize("workers", [0, 1])
def test_closing_a_pool_leaves_no_compiler(stand_in, workers):
    with second_file(stand_in, "stall"):
        with private_pool(workers, mesh="building", splat="cpu"):
            processes = stand_in.wait_until_compiling("b.cu")
        sims.eventually(lambda: are_gone(processes))


def test_two_workers_build_once_show_the_files_and_outlast_the_pools_deadline(stand_in, monkeypatch, caplog):
    monkeypatch.setattr(display, "LOG_INTERVAL_S", 0)
    with contextlib.ExitStack() as stack:
        with second_file(stand_in, "slow"):
            pool = stack.enter_context(private_pool(2, mesh="building", splat="cpu"))
            slots = pool._supervisor._slots
            sims.eventually(lambda: [each.step and each.step.done for each in list(slots.values())] == [1, 1])
            sims.eventually(lambda: "tickcam is building gsplat: 1 of 4 files." in caplog.text)
            names = {each.name for each in slots.values()}
            with monkeypatch.context() as hurried:
                hurried.setattr(supervisor, "START_S_MAX", 1.5)
                time.sleep(2)
        sims.eventually(lambda: set(pool._dispatcher.workers) == names)
    assert stand_in.compiled() == list(SOURCES)


def test_a_worker_that_is_silent_as_it_starts_is_ended(stand_in, monkeypatch):
    with second_file(stand_in, "slow"), private_pool(1, mesh="building", splat="cpu") as pool:
        processes = stand_in.wait_until_compiling("b.cu")
        processes[0].parent().suspend()
        monkeypatch.setattr(supervisor, "FAILED_STARTS_MAX", 1)
        monkeypatch.setattr(supervisor, "START_S_MAX", 0.3)
        with pytest.raises(WorkerError, match=r"no progress in starting for 0\.3 s"):
            pool._supervisor.wait_for_workers()
        sims.eventually(lambda: are_gone(processes))


def test_a_slow_build_outlasts_its_own_deadline_and_its_locks(stand_in, monkeypatch):
    monkeypatch.setattr(build, "STALL_S", 3.0)
    steps = [], []

    def start(seen):
        with reporting_to(seen.append):
            return built_library()

    with ThreadPoolExecutor() as threads:
        with second_file(stand_in, "slow"):
            libraries = threads.map(start, steps)
            stand_in.wait_until_compiling("b.cu")
            time.sleep(3.5)
        assert len(set(libraries)) == 1
    assert all("building gsplat: 1 of 4 files" in map(str, seen) for seen in steps)
    assert stand_in.compiled() == list(SOURCES)


def test_a_build_that_stalls_ends_with_an_error_and_no_compiler(stand_in, monkeypatch):
    monkeypatch.setattr(build, "STALL_S", 1.0)
    processes = []

    def hold_the_deadline(_):
        processes[:] = processes or stand_in.wait_until_compiling("b.cu")

    with (
        second_file(stand_in, "stall"),
        reporting_to(hold_the_deadline),
        pytest.raises(BackendError, match=r"building gsplat: 1 of 4 files.*no progress for 1 s"),
    ):
        built_library()
    assert are_gone(processes)
    monkeypatch.setattr(build, "STALL_S", 600.0)
    assert_it_resumes(stand_in)


def test_a_lock_whose_holder_is_stopped_ends_the_wait_with_an_error(stand_in, monkeypatch):
    monkeypatch.setattr(build, "STALL_S", 0.3)
    with second_file(stand_in, "stall"), sims.process("-c", BUILD) as program:
        stand_in.wait_until_compiling("b.cu")
        program.send_signal(signal.SIGSTOP)
        with pytest.raises(BackendError, match=r"Another process holds .*build\.lock"):
            built_library()


def test_a_failure_quotes_the_compiler_and_a_missing_nvcc_is_named(stand_in):
    with second_file(stand_in, "fail"), pytest.raises(BackendError, match=r"b\.cu\(7\): error") as caught:
        built_library()
    (log,) = re.findall(r"\S+build\.log", str(caught.value))
    assert os.path.getsize(log) and "bin/nvcc" not in str(caught.value)
    (stand_in.folder / "bin/nvcc").unlink()
    with pytest.raises(BackendError, match=r"nvcc, and found none\. Install the CUDA toolkit 13\.0"):
        built_library()


def test_the_doctor_shows_a_build_and_waits_past_its_timeout(stand_in, monkeypatch):
    """The probe's deadline runs only from the build's first report, since Python may be slow to start."""
    take = ProgressPipe.take
    seen_at = []
    processes = []

    def take_once_it_builds(pipe):
        processes[:] = processes or stand_in.wait_until_compiling("b.cu")
        return take(pipe)

    def follow(step):
        if str(step) == "building gsplat: 1 of 4 files":
            seen_at.append(time.monotonic())
            if seen_at[-1] - seen_at[0] > 2:
                raise KeyboardInterrupt

    monkeypatch.setattr(ProgressPipe, "take", take_once_it_builds)
    with second_file(stand_in, "slow"), reporting_to(follow), pytest.raises(KeyboardInterrupt):
        probe("backend", "mesh", "building", timeout_s=1.5)
    sims.eventually(lambda: are_gone(processes))
