"""Every captured sample reaches every sink once, and the caller, whatever is raised and wherever."""

import itertools
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from pathlib import Path

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support.sims import camera, eventually, load, rig, run
from tickcam.runtime.observer import CaptureRequested, Observer, PhysicsStepped, SampleDelivered, StateSampled
from tickcam.runtime.sample_queue import UNRETURNED_MAX

PACKAGE = str(Path(tickcam.__file__).parent)
IMU = tickcam.Imu(body="cart", rate_hz=500)


class Interrupter:
    """Raises KeyboardInterrupt at the nth point that tickcam's code passes in this thread.

    The points are either all lines, or where CPython runs signal handlers: as a call starts or ends.
    """

    def __init__(self, points, nth):
        self.hook = sys.settrace if points == "lines" else sys.setprofile
        self.events = ("line",) if points == "lines" else ("call", "c_return")
        self.left = nth
        self.where = None

    def __call__(self, frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event in self.events:
            self.left -= 1
            if not self.left:
                self.where = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                raise KeyboardInterrupt
        return self

    def run(self, call):
        """Return the result, or None if it was interrupted."""
        try:
            self.hook(self)
            return call()
        except KeyboardInterrupt:
            return None
        finally:
            self.hook(None)


class Log(Observer):
    observes_steps = True

    def __init__(self):
        self.rates_hz = {"tf": 500}
        self.events = []

    def on_event(self, event):
        self.events.append(event)

    def take(self):
        events = self.events
        self.events = []
        return events


def ticks_of(samples):
    return sorted((name, sample.stamp.tick) for name, sample in samples)


@pytest.mark.parametrize("points", ["lines", "signals"])
@pytest.mark.parametrize("steps_on", [False, True])
def test_ctrl_c_anywhere_in_a_tick_loses_and_repeats_nothing(pool, points, steps_on):
    """After the interrupt the user either calls again on the same state, or steps on."""
    model, data = load(qvel=(0, 0))
    sink_samples = []
    log = Log()
    sensing = rig(front=camera(rate_hz=500), imu=tickcam.Imu(body="cart", rate_hz=500, noise=True))
    sinks = [log, lambda *each: sink_samples.append(each)]
    with tickcam.attach(model, data, sensing, workers=pool, sinks=sinks) as sensors:
        returned = list(sensors.reset().items())
        for nth in itertools.count(1):
            mujoco.mj_step(model, data)
            interrupter = Interrupter(points, nth)
            returned += interrupter.run(sensors.tick_samples) or []
            if steps_on:
                mujoco.mj_step(model, data)
            with warnings.catch_warnings(action="ignore", category=tickcam.TickcamWarning):
                returned += sensors.tick_samples()
            events = log.take()
            observed = [(each.name, each.sample) for each in events if isinstance(each, SampleDelivered)]
            assert ticks_of(returned) == ticks_of(sink_samples) == ticks_of(observed), interrupter.where
            assert max(Counter(ticks_of(sink_samples)).values()) == 1, interrupter.where
            requested = [("front", each.frame.tick) for each in events if isinstance(each, CaptureRequested)]
            assert requested == [each for each in ticks_of(sink_samples) if each[0] == "front"], (
                interrupter.where
            )
            for kind in (PhysicsStepped, StateSampled):
                seen = [each.tick for each in events if isinstance(each, kind)]
                assert seen == sorted(set(seen)) and {tick for _, tick in requested} <= set(seen)
            # A state that was left before it was captured counts as skipped.
            tick = round(data.time / model.opt.timestep)
            for name, stats in sensors.stats().items():
                assert stats.delivered + stats.skipped == tick + 1 == sensors.latest[name].stamp.sequence + 1
                assert not stats.retried and (steps_on or not stats.skipped), interrupter.where
            returned.clear()
            sink_samples.clear()
            if not interrupter.where:
                break
    assert nth > 200


@pytest.mark.parametrize("call", ["capture", "tick_all", "reset", "live"])
def test_ctrl_c_anywhere_in_the_other_calls_leaves_the_sensors_consistent(pool, call):
    sink_samples = []
    returned = []
    worlds = [load(qvel=(0, 0)) for _ in range(1 + (call == "tick_all"))]
    options = {"workers": pool, "sinks": [lambda _, sample: sink_samples.append(sample)]}
    options["mode"] = "live" if call == "live" else "lockstep"
    all_sensors = [tickcam.attach(*world, rig(imu=IMU), **options) for world in worlds]
    calls = {"capture": all_sensors[0].capture, "reset": all_sensors[0].reset, "live": all_sensors[0].tick}
    returned += [samples["imu"] for samples in tickcam.reset_all(all_sensors)]
    for nth in range(1, 5000, 7 if call == "reset" else 1):  # Most of a reset only reads the model.
        for model, data in worlds:
            mujoco.mj_step(model, data)
        interrupter = Interrupter("lines", nth)
        result = interrupter.run(calls.get(call) or (lambda: tickcam.tick_all(all_sensors)))
        for samples in result if isinstance(result, list) else [result or {}]:
            returned += samples.values()
        for each in all_sensors:
            returned += [sample for _, sample in each.tick_samples()]
        if not interrupter.where:
            break
    assert not interrupter.where
    for (model, data), each in zip(worlds, all_sensors, strict=True):
        returned += [sample for *_, sample in run(model, data, each, 1)]
        assert not each.stats()["imu"].skipped
        each.close()
    assert (
        Counter(returned) == Counter(sink_samples) == Counter(set(sink_samples)) and len(sink_samples) > 100
    )
    assert len({each.stamp for each in sink_samples}) * len(worlds) == len(sink_samples)


@pytest.mark.parametrize("error", [ValueError, StopIteration, KeyboardInterrupt])
def test_a_sink_that_raises_costs_the_others_and_the_caller_nothing(pool, error):
    model, data = load()
    before = []
    after = []
    returned = []

    def failing_sink(name, sample):
        before.append((name, sample))
        if (name, sample.stamp.tick) == ("a", 50):
            raise error

    both = rig(a=camera(rate_hz=10), b=camera(rate_hz=10))
    with tickcam.attach(
        model, data, both, workers=pool, sinks=[failing_sink, lambda *e: after.append(e)]
    ) as sensors:
        returned += sensors.reset().items()
        run(model, data, sensors, 49)
        with pytest.raises(error):
            run(model, data, sensors, 1)
        later = run(model, data, sensors, 50)
        assert [each.delivered for each in sensors.stats().values()] == [3, 3]
    assert [tick for tick, *_ in later] == [51, 51, 100, 100]
    returned += [each[1:] for each in later]
    wanted = [(name, tick) for name in "ab" for tick in (0, 50, 100)]
    assert ticks_of(before) == ticks_of(after) == ticks_of(returned) == wanted


def test_an_observer_that_raises_before_the_capture_does_not_prevent_it(pool):
    class Broken(Log):
        def on_event(self, event):
            if isinstance(event, PhysicsStepped | CaptureRequested) and data.time:
                raise OSError("no room")

    model, data = load()
    sink_samples = []
    sinks = [Broken(), lambda *each: sink_samples.append(each)]
    with tickcam.attach(model, data, rig(front=camera(rate_hz=500)), workers=pool, sinks=sinks) as sensors:
        sensors.reset()
        for _ in range(2 * UNRETURNED_MAX):
            with pytest.raises(OSError, match="no room"):
                run(model, data, sensors, 1)
        with pytest.warns(tickcam.TickcamWarning, match="Calls kept raising"):
            kept = sensors.tick_samples()
        assert sensors.stats()["front"].dropped == UNRETURNED_MAX
    assert ticks_of(sink_samples) == [("front", tick) for tick in range(2 * UNRETURNED_MAX + 1)]
    assert kept == sink_samples[-UNRETURNED_MAX:]


def test_a_warning_that_is_made_an_error_loses_no_sample(pool):
    model, data = load()
    with tickcam.attach(model, data, rig(imu=IMU), workers=pool) as sensors:
        sensors.reset()
        with warnings.catch_warnings(action="error"), pytest.raises(tickcam.TickcamWarning, match="skipped"):
            run(model, data, sensors, 3, every=3)
        assert sensors.tick()["imu"].stamp.tick == 3


@pytest.mark.parametrize("fault", ["state", "sink"])
def test_one_failing_simulation_of_many_costs_the_others_nothing(pool, fault):
    def sink(name, sample):
        if sample.stamp.tick:
            raise OSError

    worlds = [load(), load()]
    fast = rig(front=camera(rate_hz=500))
    with (
        tickcam.attach(*worlds[0], fast, workers=pool, sinks=[sink] * (fault == "sink")) as failing,
        tickcam.attach(*worlds[1], fast, workers=pool) as healthy,
    ):
        tickcam.reset_all([failing, healthy])
        for world in worlds:
            mujoco.mj_step(*world)
        worlds[0][1].qpos[0] = np.nan if fault == "state" else 0
        with pytest.raises(tickcam.TickcamError if fault == "state" else OSError, match=r"imulation 0"):
            tickcam.tick_all([failing, healthy])
        assert healthy.latest["front"].stamp.tick == 1
        mujoco.mj_resetData(*worlds[0])
        failing.reset()
        assert [ticks_of(each.items()) for each in tickcam.tick_all([failing, healthy])] == [
            [],
            [("front", 1)],
        ]


def test_tick_samples_returns_what_tick_passes_over(pool):
    model, data = load()
    with tickcam.attach(model, data, rig(front=camera(latency_s=0.05)), workers=pool) as sensors:
        sensors.reset()
        run(model, data, sensors, 34)
        mujoco.mj_step(model, data, 26)
        assert ticks_of(sensors.tick_samples()) == [("front", 17), ("front", 34)]
        assert sensors.tick_samples() == []


def test_observers_learn_that_a_capture_has_overtaken_a_late_sample(pool):
    model, data = load()
    log = Log()
    with tickcam.attach(model, data, rig(front=camera(latency_s=0.02)), workers=pool, sinks=[log]) as sensors:
        sensors.reset()
        run(model, data, sensors, 20)
        sensors.capture()
        run(model, data, sensors, 10)
    seen = [each for each in log.take() if isinstance(each, SampleDelivered)]
    assert [(each.sample.stamp.sequence, each.on_demand, each.oldest_pending) for each in seen] == [
        (0, False, None),
        (2, True, 1),
        (1, False, None),
    ]


@pytest.mark.parametrize("how", ["close in a signal handler", "close in a thread", "reset in a thread"])
def test_close_and_reset_wake_a_tick_that_waits(how):
    """With no worker left, nothing else could end the wait before `timeout_s`, and with another error."""
    model, data = load()
    with (
        tickcam.Pool.local(0) as empty,
        tickcam.attach(model, data, rig(imu=IMU), workers=empty) as sensors,
    ):
        sensors.reset()
        sensors.refresh(rig=rig(front=camera(rate_hz=500)))
        actions = {
            "close in a signal handler": lambda: signal.pthread_kill(main_thread, signal.SIGUSR1),
            "close in a thread": sensors.close,
            "reset in a thread": lambda: sensors.reset(rig=rig(imu=IMU)),
        }
        main_thread = threading.get_ident()
        previous = signal.signal(signal.SIGUSR1, lambda *_: sensors.close())

        def act():
            eventually(lambda: empty._dispatcher._scheduler._pending)
            time.sleep(0.1)
            actions[how]()

        thread = threading.Thread(target=act)
        thread.start()
        try:
            with pytest.raises(tickcam.TickcamError, match=r"closed|cancelled"):
                run(model, data, sensors, 1)
        finally:
            thread.join()
            signal.signal(signal.SIGUSR1, previous)
