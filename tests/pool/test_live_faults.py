"""Live mode drops what is late, and still gives lockstep's errors when the workers are gone."""

import time

import pytest

import tickcam
from tests.support.sims import camera, load, rig, run
from tickcam.errors import WorkerError
from tickcam.transport.interface import message_key
from tickcam.transport.memory import MemoryTransport

pytestmark = pytest.mark.filterwarnings("ignore:Sensor 'front' renders slower")


def run_until_it_fails(pool, mode, match):
    """An IMU needs no worker, so the camera joins the rig only after `attach`."""
    model, data = load()
    imu = rig(imu=tickcam.Imu())
    with tickcam.attach(model, data, imu, workers=pool, mode=mode, timeout_s=0.5) as sensors:
        sensors.reset()
        sensors.refresh(rig=rig(front=camera(rate_hz=500)))
        deadline = time.monotonic() + 60
        with pytest.raises(WorkerError, match=match):
            while time.monotonic() < deadline:
                run(model, data, sensors, 1)
                time.sleep(0.002)
        return sensors.stats()["front"]


@pytest.mark.parametrize("mode", ["lockstep", "live"])
def test_having_no_worker_is_an_error(mode):
    with tickcam.Pool.local(0) as pool:
        stats = run_until_it_fails(pool, mode, r"'front' lost sample 0 .* no worker for 0\.5 s")
    assert bool(stats.dropped) == (mode == "live")


@pytest.mark.parametrize("mode", ["lockstep", "live"])
def test_workers_that_all_die_are_an_error(mode):
    """Each worker dies of its first frame, and another joins at once."""
    transport = MemoryTransport()
    names = (f"w{n}" for n in range(10_000))
    with tickcam.Pool(transport, 0, None) as pool:
        dispatcher = pool._dispatcher

        def replace_worker(*_):
            for worker in dispatcher.workers:
                dispatcher.worker_left(worker, "was killed")
            dispatcher._apply(dispatcher._scheduler.worker_joined, next(names), 2, True)

        transport.subscribe(message_key("frame", "*"), replace_worker)
        replace_worker()
        run_until_it_fails(pool, mode, r"(?s)All 4 tries at it failed.*Try 4: worker w\d+ was killed")
