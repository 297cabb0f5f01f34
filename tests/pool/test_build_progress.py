"""A worker's build of levels of detail shows in the user's process, and is held to no timeout."""

import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest

from tests.support import sims, slow_build
from tests.support.fault_simulator import requests_for
from tickcam.machine import cache_dir
from tickcam.sync.messages import WorkerStatus
from tickcam.sync.scheduler import PREPARE_S_MAX, EvictWorker, Scheduler

ERASE_LINE = "\r\x1b[2K"


@pytest.fixture
def run(tmp_path):
    slow_build.install(tmp_path)
    (tmp_path / "kernels").symlink_to(cache_dir() / "kernels")
    path = os.pathsep.join(map(str, (tmp_path, sims.ROOT)))
    environment = os.environ | {"TICKCAM_CACHE": str(tmp_path), "PYTHONPATH": path, "TERM": "xterm"}
    command = [sys.executable, "-m", "tests.support.slow_build"]
    return lambda stderr: subprocess.run(command, stderr=stderr, env=environment, timeout=300, check=True)


def test_a_terminal_gets_one_bar_for_all_the_meshes_which_is_then_erased(run):
    reader, terminal = pty.openpty()
    run(terminal)
    output = b""
    os.set_blocking(reader, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            output += os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    _, *bars, last = output.decode().split(ERASE_LINE)
    percents = [int(each) for each in re.findall(r"Preparing meshes, once: +(\d+)%", "".join(bars))]
    assert percents == sorted(percents) and len(set(percents)) >= 3 and percents[-1] > 75
    assert all("\n" not in bar for bar in bars if "%" in bar)
    assert last == "attached\r\n"


def test_a_log_gets_one_line_and_a_second_run_none(run):
    def lines():
        return [line for line in run(subprocess.PIPE).stderr.decode().splitlines() if "compiling" not in line]

    assert lines() == [
        "tickcam is building levels of detail and surfaces, once: they are kept on disk.",
        "attached",
    ]
    assert lines() == ["attached"]


@pytest.mark.parametrize(("stops_at", "limit_s"), [(1.0, 4 * PREPARE_S_MAX), (0.5, 2.5 * PREPARE_S_MAX)])
def test_a_build_is_given_time_for_as_long_as_it_advances(stops_at, limit_s):
    scheduler = Scheduler()
    scheduler.worker_joined("a", 2, True, 0)
    (request,) = requests_for("run", 0, 0, ["camera"], 1.0)
    scheduler.submit([request], 0)
    for now in range(int(5 * PREPARE_S_MAX)):
        if any(isinstance(action, EvictWorker) for action in scheduler.time_passed(now)):
            break
        build = {"building": "splats", "progress": min(now / (3 * PREPARE_S_MAX), stops_at)}
        status = WorkerStatus(worker="a", capture=request.id, held=True, phase="loading", phase_ns=0, **build)
        scheduler.status_arrived(status, now)
    assert limit_s <= now <= limit_s + 3
