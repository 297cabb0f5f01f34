"""Real worker processes are killed, stopped and poisoned."""

import logging
import random
import signal
import threading

import pytest

import tickcam
from tests.support.cards import write_card
from tests.support.sims import camera, eventually, fingerprint, lidar, load, local_workers, rig, run
from tickcam import TickcamError

SAMPLES = 5000
MIXED = rig(
    left=camera(rate_hz=500),
    right=camera(rate_hz=250, pos=(0.1, -0.1, 0), latency_s=0.01),
    top=lidar(rate_hz=100, latency_s=0.004),
)


def record(workers, scene, count, after_tick=lambda _: None):
    (model, data), prints = load(), []
    sinks = [lambda name, sample: prints.append((name, *fingerprint(sample)))]
    with tickcam.attach(
        model, data, MIXED, scene=scene, workers=workers, truth=True, sinks=sinks, timeout_s=2
    ) as sensors:
        sensors.reset(seed=3)
        while len(prints) < count:
            run(model, data, sensors, 1)
            after_tick(len(prints))
        return prints, sum(stats.retried for stats in sensors.stats().values())


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    card = write_card(tmp_path_factory.mktemp("scene") / "card.ply", (0.9, 0.6, 0.1))
    return tickcam.Scene(splats=[tickcam.Splat(card, pos=(2, -0.4, 1))], show=["floor"])


@pytest.fixture(scope="module")
def undisturbed(scene):
    prints, _ = record(1, scene, SAMPLES)
    assert len({digest for _, _, digest in prints}) == len(prints)
    return prints


@pytest.mark.parametrize("workers", [0, 3])
def test_any_number_of_workers_gives_the_same_bytes(scene, undisturbed, workers):
    assert record(workers, scene, SAMPLES)[0] == undisturbed


def test_killing_and_stopping_workers_at_random_changes_no_byte(scene, undisturbed):
    rng, timers = random.Random(0), []
    moments = sorted(rng.sample(range(SAMPLES - 100), 12), reverse=True)

    def mishap(count):
        if moments and count > moments[-1] and (victims := local_workers(pool)):
            moments.pop()
            kind, victim, delay_s = len(moments) % 4, rng.choice(victims), rng.uniform(0, 0.003)
            plan = {
                0: [(victim, signal.SIGKILL, delay_s)],
                1: [(victim, signal.SIGSTOP, delay_s)],
                2: [(victim, signal.SIGSTOP, delay_s), (victim, signal.SIGCONT, 0.5)],
                3: [(each, signal.SIGKILL, delay_s) for each in victims],
            }
            for process, number, after_s in plan[kind]:
                timers.append(threading.Timer(after_s, process.send_signal, [number]))
                timers[-1].start()

    with tickcam.Pool.local(3) as pool:
        prints, retried = record(pool, scene, SAMPLES, mishap)
        eventually(lambda: len(local_workers(pool)) == 3)
    for timer in timers:
        timer.join()
    assert prints == undisturbed
    assert not moments and retried >= 3


def test_like_cameras_on_different_workers_agree_in_motion():
    model, data = load(qvel=(2, 9))
    with tickcam.attach(model, data, rig(a=camera(), b=camera()), workers=2) as sensors:
        dispatcher, resolve, workers = sensors._channel.dispatcher, sensors._channel.dispatcher._resolve, {}
        dispatcher._resolve = lambda done: (
            workers.setdefault(done.id.tick, set()).add(done.ready.worker),
            resolve(done),
        )
        sensors.reset()
        frames = [fingerprint(frame) for _, _, frame in run(model, data, sensors, 200)]
    assert frames[::2] == frames[1::2] and len({digest for _, digest in frames}) == 12
    assert all(len(pair) == 2 for pair in workers.values())


@pytest.mark.parametrize(
    ("mishap", "fate"), [("CRASH", "died of signal 11"), ("HANG", "made no progress for 0.5 s")]
)
def test_a_capture_that_takes_down_every_worker_ends_in_an_error(scripted, mishap, fate, caplog):
    model, data = load(qvel=(0, 0))
    with tickcam.attach(model, data, rig(), workers=2, mesh="scripted", timeout_s=0.5) as sensors:
        sensors.reset()
        data.qpos[0] = getattr(scripted, mishap)
        with pytest.raises(TickcamError, match="'front' lost sample 1 at tick 17") as caught:
            run(model, data, sensors, 17)
        assert str(caught.value).count(fate) >= 4
        data.qpos[0] = 2
        assert run(model, data, sensors, 17)[0][2].depth[0, 0] == 2
    assert any(record.levelno == logging.WARNING and fate in record.message for record in caplog.records)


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
        assert ("compiling" in caplog.text) == cold and "progress" not in caplog.text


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
