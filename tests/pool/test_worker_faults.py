"""Real worker processes crash, hang, start slowly or cannot start."""

import logging
import threading

import pytest

import tickcam
from tests.support.sims import lidar, load, rig, run
from tickcam import TickcamError


@pytest.mark.parametrize(
    ("fault", "reason"), [("CRASH", "died of signal 11"), ("HANG", "made no progress for 0.5 s")]
)
def test_a_capture_that_takes_down_every_worker_ends_in_an_error(scripted, fault, reason, caplog):
    model, data = load(qvel=(0, 0))
    with tickcam.attach(model, data, rig(), workers=2, mesh="scripted", timeout_s=0.5) as sensors:
        sensors.reset()
        data.qpos[0] = getattr(scripted, fault)
        with pytest.raises(TickcamError, match="'front' lost sample 1 at tick 17") as caught:
            run(model, data, sensors, 17)
        assert str(caught.value).count(reason) >= 4
        data.qpos[0] = 2
        assert run(model, data, sensors, 17)[0][2].depth[0, 0] == 2
    assert any(record.levelno == logging.WARNING and reason in record.message for record in caplog.records)


def test_a_slow_load_does_not_count_as_a_hang(scripted, monkeypatch):
    monkeypatch.setenv("SCRIPTED_LOAD_S", "1.5")
    with tickcam.attach(*load(), rig(), mesh="scripted", timeout_s=0.5) as sensors:
        assert sensors.reset() and sensors.stats()["front"].retried == 0


def test_a_cold_start_says_that_it_compiles_and_trips_no_timeout(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TICKCAM_CACHE", str(tmp_path))
    for cold in (True, False):
        caplog.clear()
        with tickcam.attach(*load(), rig(top=lidar()), timeout_s=1) as sensors:
            assert len(sensors.reset()["top"].points)
        assert ("compiling" in caplog.text) == cold and "no progress" not in caplog.text


def test_a_worker_that_cannot_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise ImportError('no LLVM for this toaster')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TickcamError, match=r"(?s)could not start.*no LLVM for this toaster"):
        tickcam.attach(*load(), rig())


def test_closing_a_pool_fails_its_sensors_rather_than_hanging_them(scripted):
    model, data = load()
    with (
        tickcam.Pool.local(1, mesh="scripted") as pool,
        tickcam.attach(model, data, rig(), workers=pool) as sensors,
    ):
        data.qpos[0] = scripted.HANG
        threading.Timer(0.2, pool.close).start()
        for _ in range(2):
            with pytest.raises(TickcamError, match="pool is closed"):
                sensors.capture()
