"""`tickcam doctor` tells the truth, and outlives what it probes."""

import json
from importlib import metadata
from importlib.util import find_spec

import psutil
import pytest
from typer.testing import CliRunner

from tests.support import sims
from tickcam.cli import probes
from tickcam.cli.main import app
from tickcam.paths import cache_dir

PLUGINS = """
import os, signal, subprocess, sys, time

def crash():
    os.write(2, b"the driver's last words")
    os.kill(os.getpid(), signal.SIGKILL)

def hang():
    compiler = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    with open(__file__ + ".pids", "w") as file:
        print(os.getpid(), compiler.pid, file=file)
    time.sleep(600)

def refuse():
    print("chatter")
    raise OSError("[bold]no {licence}\\x1b[2J")
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    (tmp_path / "ailing.py").write_text(PLUGINS)
    (info := tmp_path / "ailing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ailing\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)

    def register(*names):
        lines = "".join(f"{name} = ailing:{name}\n" for name in names)
        (info / "entry_points.txt").write_text(f"[tickcam.splat]\n{lines}")

    return register


def test_it_reports_every_back_end_as_json_and_as_a_table(plugins, scripted, monkeypatch):
    plugins("crash", "refuse")
    if not (find_spec("pyrender") and find_spec("gsplat")):
        pytest.skip("the extras gl and cuda are not installed")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    answers, real = {}, probes.probe

    def once(*question, timeout_s):
        if question not in answers:
            answers[question] = real(*question, timeout_s=timeout_s)
        return answers[question]

    monkeypatch.setattr(probes, "probe", once)
    result = CliRunner().invoke(app, ["doctor", "--json"])
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    problems = {f"{each['role']}={each['name']}": each["problem"] for each in report["backends"]}
    assert [name for name in problems if not problems[name]] == ["mesh=cpu", "mesh=pyrender", "splat=cpu"]
    assert "CUDA" in problems["splat=gsplat"] or "GPU" in problems["splat=gsplat"]
    assert "claims" in problems["mesh=scripted"]
    assert "crashed" in problems["splat=crash"] and "last words" in problems["splat=crash"]
    assert [choice["name"] for choice in report["auto"].values()] == ["cpu", "cpu"]
    assert report["versions"]["numba"] == metadata.version("numba")
    assert report["processor"]["cores"] == len(psutil.Process().cpu_affinity())
    assert report["cache"] == {"path": str(cache_dir()), "writable": True}
    assert any(device["is_software"] for device in report["egl"]["devices"])

    gpu = {"name": "Mock {GPU}", "uuid": "ab" * 16, "memory_bytes": 1 << 30}
    answers["cuda",] = {"devices": [gpu], "problem": None}
    answers["backend", "mesh", "cpu"] = {"problem": "It crashed."}
    result = CliRunner().invoke(app, ["doctor"])
    text = " ".join(result.stdout.split())
    assert result.exit_code == 1  # What `auto` takes does not work.
    assert (
        "mesh=pyrender works" in text and "splat=auto takes cpu." in text and "CUDA GPU 0 Mock {GPU}" in text
    )
    assert "[bold]no {licence}" in text and "\x1b[2J" not in text


def test_a_probe_that_hangs_is_ended_with_its_children(plugins, tmp_path, monkeypatch):
    plugins("hang")
    pids, wait = tmp_path / "ailing.py.pids", probes.subprocess.Popen.wait
    hanging = []

    def wait_once_it_hangs(child, timeout):
        if not hanging:
            numbers = sims.eventually(lambda: pids.exists() and pids.read_text().split())
            hanging.extend(psutil.Process(int(pid)) for pid in numbers)
        return wait(child, timeout)

    monkeypatch.setattr(probes.subprocess.Popen, "wait", wait_once_it_hangs)
    answer = probes.probe("backend", "splat", "hang", timeout_s=0.1)
    assert answer == {"problem": "It gave no answer within 0.1 s."}
    assert sims.eventually(lambda: not any(map(sims.is_running, hanging)))
