"""`tickcam doctor` reports correctly, and survives a probe that crashes or hangs."""

import functools
import hashlib
import json
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec

import psutil
import pytest
from typer.testing import CliRunner

from tests.support import sims
from tickcam.cli.main import app
from tickcam.diagnostics import conflicts, probes
from tickcam.machine import cache_dir
from tickcam.render.startup.progress import ProgressPipe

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
    info = tmp_path / "ailing-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ailing\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)

    def register(*names):
        lines = "".join(f"{name} = ailing:{name}\n" for name in names)
        (info / "entry_points.txt").write_text(f"[tickcam.splat]\n{lines}")

    return register


def test_it_reports_every_back_end_as_json_and_as_a_table(plugins, scripted, monkeypatch):
    plugins("crash", "refuse")
    if not (find_spec("OpenGL") and find_spec("gsplat")):
        pytest.skip("the extras gl and cuda are not installed")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    results = {}
    real = probes.probe

    def once(*question, timeout_s):
        if question not in results:
            results[question] = real(*question, timeout_s=timeout_s)
        return results[question]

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
    assert report["mujoco"] == {"version": metadata.version("mujoco"), "problem": None}
    assert report["processor"]["cores"] == len(psutil.Process().cpu_affinity())
    assert report["cache"] == {"path": str(cache_dir()), "writable": True}
    assert any(device["is_software"] for device in report["egl"]["devices"])

    gpu = {"name": "Mock {GPU}", "uuid": "ab" * 16, "memory_bytes": 1 << 30}
    results["cuda",] = {"devices": [gpu], "problem": None}
    results["backend", "mesh", "cpu"] = {"problem": "It crashed."}
    result = CliRunner().invoke(app, ["doctor"])
    text = " ".join(result.stdout.split())
    assert result.exit_code == 1  # What `auto` takes does not work.
    assert (
        "mesh=pyrender works" in text and "splat=auto takes cpu." in text and "CUDA GPU 0 Mock {GPU}" in text
    )
    assert "[bold]no {licence}" in text and "\x1b[2J" not in text


def test_a_probe_that_hangs_is_ended_with_its_children(plugins, tmp_path, monkeypatch):
    plugins("hang")
    pids = tmp_path / "ailing.py.pids"
    take = ProgressPipe.take
    hanging = []

    def take_once_it_hangs(pipe):
        if not hanging:
            numbers = sims.eventually(lambda: pids.exists() and pids.read_text().split())
            hanging.extend(psutil.Process(int(pid)) for pid in numbers)
        return take(pipe)

    monkeypatch.setattr(ProgressPipe, "take", take_once_it_hangs)
    result = probes.probe("backend", "splat", "hang", timeout_s=0.1)
    assert result == {"problem": "It made no progress for 0.1 s."}
    assert not any(map(sims.is_running, hanging))


def install(folder, name, version, module, source):
    """Write a distribution's files over whatever is there, as pip does."""
    (folder / module).mkdir(exist_ok=True)
    (folder / module / "__init__.py").write_text(source)
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    digest = hashlib.sha256(source.encode()).hexdigest()
    (info / "RECORD").write_text(
        f"{module}/__init__.py,sha256={digest},{len(source)}\n{info.name}/RECORD,,\n"
    )


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder whose distributions are the only ones. Only MuJoCo is really probed."""
    real = probes.probe
    working = {
        **{role: {"name": "cpu", "reason": ""} for role in ("mesh", "splat")},
        "hardware": "",
        "cores": 1,
        "instruction_set": "",
        "problem": None,
    }
    monkeypatch.setattr(
        probes, "probe", lambda topic, *_, **limit: real(topic, **limit) if topic == "mujoco" else working
    )
    monkeypatch.setattr(metadata, "distributions", functools.partial(metadata.distributions, path=[tmp_path]))
    return tmp_path


def test_a_mujoco_3_under_mujoco_core_fails_and_is_given_its_repair(site, monkeypatch):
    install(site, "mujoco", "3.3.7", "mujoco", "")
    install(site, "mujoco-core", "4.2.0", "mujoco", "raise OSError('no libmujoco.so.3.3.7')")
    monkeypatch.syspath_prepend(site)
    result = CliRunner().invoke(app, ["doctor"])
    text = " ".join(result.stdout.split())
    assert result.exit_code == 1 and "OSError: no libmujoco.so.3.3.7" in text
    assert "mujoco 3.3.7 and mujoco-core 4.2.0 have overwritten" in text
    uninstall, reinstall = map(str.split, result.stdout.splitlines()[-2:])
    assert "uninstall" in uninstall and uninstall[-2:] == ["mujoco", "mujoco-core"]
    assert "install" in reinstall and reinstall[-1] == "mujoco==3.3.7"


def test_an_overwritten_opencv_is_noticed_and_is_no_failure(site):
    install(site, "opencv-contrib-python", "4.11.0.86", "cv2", "trackers = True")
    install(site, "opencv-python-headless", "5.1.0.95", "cv2", "")
    result = CliRunner().invoke(app, ["doctor", "--json"])
    [conflict] = json.loads(result.stdout)["conflicts"]
    assert result.exit_code == 0 and conflict["module"] == "cv2"
    assert conflict["repair"][1].endswith(" opencv-contrib-python==4.11.0.86")


def test_a_file_shared_unchanged_is_no_conflict_until_it_is_removed(site):
    install(site, "mujoco", "4.2.0", "mujoco", "the_same = True")
    install(site, "mujoco-core", "4.2.0", "mujoco", "the_same = True")
    assert conflicts.find_conflict("mujoco") is None and conflicts.find_conflict("cv2") is None
    (site / "mujoco" / "__init__.py").unlink()
    assert "mujoco 4.2.0 are gone" in conflicts.find_conflict("mujoco").problem


def test_setuptools_still_imports_after_repair_commands_are_built():
    code = (
        "from importlib import metadata; from tickcam.diagnostics import conflicts; "
        "conflicts._reinstall_commands([metadata.distribution('numpy')]); import setuptools"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
