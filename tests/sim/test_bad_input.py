"""Each mistake gets a TickcamError that names the cause, and leaves no worker behind."""

import subprocess
import sys

import mujoco
import numpy as np
import psutil
import pytest

import tickcam
from tests.support.sims import CART, camera, lidar, load, mujoco_parses, rig, run
from tickcam import TickcamError


@pytest.fixture(autouse=True)
def no_mujoco_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"rig": rig(front=camera(body="kart"))}, r"Camera 'front' names body 'kart'.*'cart'"),
        ({"rig": rig(top=lidar(body=None, site="must"))}, r"Lidar 'top' names site 'must'.*'mast'"),
        ({"rig": rig(front=tickcam.Camera(mjcf="eye"))}, "camera 'eye', which the model lacks"),
        ({"rig": rig(front=camera(rate_hz=1000))}, "above the physics rate of 500 Hz. Lower"),
        ({"rig": rig(front=camera(latency_s=50))}, "latency_s is in seconds"),
        ({"rig": tickcam.Rig()}, "no sensor"),
        ({"rig": {"front": camera()}}, "must be a tickcam.Rig"),
        ({"rig": "absent.yaml"}, r"Cannot read absent\.yaml"),
        ({"scene": "absent.ply"}, r"absent\.ply"),
        ({"scene": 3}, "must be a tickcam.Scene"),
        ({"scene": tickcam.Scene(hide=["wal"])}, r"'wal'.*'wall'"),
        ({"data": mujoco.MjData(mujoco.MjModel.from_xml_string("<mujoco/>"))}, "another model"),
        ({"mode": "realtime"}, "'lockstep', 'live'"),
        ({"workers": -1}, "workers must be a count"),
        ({"workers": 10**6}, "workers must be a count"),
        ({"timeout_s": float("inf")}, "timeout_s must be a finite"),
        ({"truth": ["back"]}, r"truth names 'back'.*'front'"),
        ({"truth": [["front"]]}, r"truth names \['front'\]"),
        ({"sinks": ["log.txt"]}, "must be callable"),
        ({"mesh": "vulkan"}, r"^There is no mesh back end named 'vulkan'.*'cpu'"),
        ({"splat": "vulkan", "workers": 0}, r"^There is no splat back end named 'vulkan'.*'cpu'"),
    ],
)
def test_attach_refuses(keywords, cause):
    model, data = load()
    before = set(psutil.Process().children())
    with pytest.raises(TickcamError, match=cause):
        tickcam.attach(**{"model": model, "data": data, "rig": rig()} | keywords)
    assert set(psutil.Process().children()) <= before


def test_a_nan_state_is_named_and_a_reset_recovers(pool):
    model, data = load()
    with tickcam.attach(model, data, rig(), workers=pool) as sensors:
        run(model, data, sensors, 3)
        data.qpos[1] = np.nan
        for call in (sensors.tick, sensors.capture, sensors.reset):
            with pytest.raises(TickcamError, match=r"data\.qpos\[1\] is NaN.*reset\(\)"):
                call()
        mujoco.mj_resetData(model, data)
        assert sensors.reset()["front"].stamp.tick == 0


@pytest.mark.parametrize(("steps_before", "steps_after"), [(0, 1), (1, 1), (20, 1), (3, 30)])
def test_a_blow_up_is_an_error_and_not_a_new_episode(pool, steps_before, steps_after):
    """MuJoCo resets itself, so the state looks fine, and time may even seem to have gone forwards."""
    model, data = load()
    with tickcam.attach(model, data, rig(), workers=pool) as sensors:
        sensors.reset()
        run(model, data, sensors, steps_before)
        data.qfrc_applied[0] = 1e30
        mujoco.mj_step(model, data, steps_after)
        for _ in range(2):
            with pytest.raises(TickcamError, match=r"blew up.*BADQACC.*timestep"):
                sensors.tick()
        mujoco.mj_resetData(model, data)
        sensors.reset()
        assert len(run(model, data, sensors, 17)) == 1


def test_calls_that_cannot_work(pool):
    model, data = load()
    with tickcam.attach(model, data, rig(), workers=pool) as sensors:
        with pytest.raises(TickcamError, match=r"'frnt'.*'front'"):
            sensors.capture(["frnt"])
        with pytest.raises(TickcamError, match="seed must be"):
            sensors.reset(seed=-1)
        model.opt.timestep = 0.001
        with pytest.raises(TickcamError, match=r"call reset\(\)"):
            sensors.refresh()
        sensors.reset()
        assert run(model, data, sensors, 34)[0][2].stamp.time_ns == 34_000_000
    mujoco.mj_step(model, data)
    with pytest.raises(TickcamError, match="closed"):
        sensors.tick()


def test_an_orthographic_camera_is_refused(pool):
    spellings = [
        f'<camera name="plan" {each}/>' for each in ('projection="orthographic"', 'orthographic="true"')
    ]
    plan = next(each for each in spellings if mujoco_parses(f"<worldbody>{each}</worldbody>"))
    model, data = load(CART.replace("<site", f"{plan}<site"))
    with pytest.raises(TickcamError, match="orthographic"):
        tickcam.attach(model, data, rig(plan=tickcam.Camera(mjcf="plan")), workers=pool)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_workers_exception_reaches_the_caller_and_the_run_goes_on(scripted, workers):
    model, data = load(qvel=(0, 0))
    with tickcam.attach(model, data, rig(), workers=workers, mesh="scripted") as sensors:
        sensors.reset()
        data.qpos[0] = scripted.RAISE
        with pytest.raises(
            TickcamError, match=r"(?s)'front' lost sample 1 at tick 17.*RuntimeError: the paint ran out"
        ):
            run(model, data, sensors, 17)
        data.qpos[0] = 1
        assert run(model, data, sensors, 17)[0][2].stamp.sequence == 2


def test_importing_tickcam_loads_nothing_heavy():
    code = "import sys, tickcam; print(*{'mujoco', 'numba', 'zenoh', 'cv2', 'numpy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).strip() == ""
    assert all(getattr(tickcam, name) for name in tickcam.__all__)
