"""What `tickcam run` and `tickcam replay` do to the files that they write."""

import functools
import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from typer.testing import CliRunner

pytest.importorskip("rosbags")
pytest.importorskip("mcap_ros2")

from rosbags.highlevel import AnyReader

from tests.support import recordings, sims
from tickcam.bridges import send_queue
from tickcam.bridges.mcap import writer
from tickcam.cli import console, progress
from tickcam.cli.main import app

LENS = {"width": 32, "height": 24, "fx": 30, "fy": 30, "cx": 15.5, "cy": 11.5}
RUN = ["run", "rig.json", "--model", "model.xml", "--workers", "0"]
RGB = "/eye/color/image_raw"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.xml").write_text(sims.CART)
    Path("rig.json").write_text(json.dumps({"cameras": {"eye": {"intrinsics": LENS}}}))


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("command", [RUN, ["replay", str(recordings.SAMPLE)]], ids=["run", "replay"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--record a --view-file a", "both --record and --view-file"),
        ("--record a --view-file link/../a", "both --record and --view-file"),
        ("--record folder/a --view-file link/a", "both --record and --view-file"),
        ("--record empty --view-file hard", "both --record and --view-file"),
        ("--record new/sensors.mp4 --out new", "both --record and the video"),
        ("--view-file new/sensors.png --out new", "both --view-file and the picture"),
        ("--record new --out new", "both --record and --out"),
        ("--record model.xml --model model.xml --bridge-config force.yaml", "is the model itself"),
        ("--record force.yaml --bridge-config force.yaml", "is the bridge config itself"),
    ],
)
def test_a_path_with_two_uses_is_refused_before_anything_is_written(command, options, words):
    if "--view-file" in options:
        pytest.importorskip("rerun")
    Path("folder").mkdir()
    Path("link").symlink_to("folder")
    Path("empty").touch()
    os.link("empty", "hard")
    Path("force.yaml").write_text("record: {overwrite: true}")
    before = contents()
    result = CliRunner().invoke(app, [*command, *options.split()])
    assert result.exit_code == 2 and words in result.stderr and contents() == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["SIGTERM", "SIGHUP"])
def test_a_signal_closes_the_recording_and_shows_the_table(number):
    command = [sys.executable, "-m", "tickcam", *RUN, "--seconds", "inf", "--record", "run.mcap"]
    restore_sighup = functools.partial(
        signal.signal, signal.SIGHUP, signal.SIG_DFL
    )  # The tests may run under nohup.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, env=environment, preexec_fn=restore_sighup) as child:
        try:
            sims.eventually(lambda: os.path.exists("run.mcap") and os.path.getsize("run.mcap") > 30_000, 200)
            child.send_signal(number)
            output, errors = child.communicate(timeout=60)
        finally:
            child.kill()
    assert child.returncode == 130, errors
    assert re.search(r"eye +30 Hz +[1-9]", output)
    with AnyReader([Path("run.mcap")]) as bag:  # It refuses a file that was not closed.
        assert bag.topics[RGB].msgcount


def test_a_second_hangup_is_ignored_and_so_is_one_under_nohup():
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        with console.interrupt_on_signals():
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGHUP)
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        assert signal.signal(signal.SIGHUP, signal.SIG_IGN) == signal.SIG_DFL
        with console.interrupt_on_signals():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_the_table_has_what_a_bridge_dropped_in_live_mode(monkeypatch):
    disk_resumed = threading.Event()
    write = writer.McapWriter.piece
    show = progress.show_paths
    monkeypatch.setattr(writer.McapWriter, "piece", lambda *args: (disk_resumed.wait(60), write(*args)))
    monkeypatch.setattr(progress, "show_paths", lambda **paths: (show(**paths), disk_resumed.set()))
    monkeypatch.setattr(send_queue, "BYTES_MAX", 400_000)
    result = CliRunner().invoke(app, [*RUN, "--seconds", "0.4", "--mode", "live", "--record", "run.mcap"])
    counts = [each for each in recordings.log_of("run.mcap") if each["type"] == "dropped"][-1]["counts"]
    shown = {stream: int(count) for stream, count in re.findall(r"--record +(\S+) +(\d+)", result.stdout)}
    assert result.exit_code == 0 and shown == counts and counts[RGB]
    assert f"{counts[RGB]} of {RGB}" in result.stderr
