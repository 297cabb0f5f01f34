"""Real worker processes are killed and stopped."""

import random
import signal
import threading

import pytest

import tickcam
from tests.support.cards import write_card
from tests.support.sims import camera, eventually, fingerprint, lidar, load, local_workers, rig, run
from tickcam.pool.dispatcher import Dispatcher

SAMPLES = 5000
MIXED = rig(
    left=camera(rate_hz=500),
    right=camera(rate_hz=250, pos=(0.1, -0.1, 0), latency_s=0.01),
    top=lidar(rate_hz=100, latency_s=0.004),
)


def record(workers, scene, count, after_tick=lambda _: None):
    model, data = load()
    fingerprints = []
    sinks = [lambda name, sample: fingerprints.append((name, *fingerprint(sample)))]
    with tickcam.attach(
        model, data, MIXED, scene=scene, workers=workers, truth=True, sinks=sinks, timeout_s=2
    ) as sensors:
        sensors.reset(seed=3)
        while len(fingerprints) < count:
            run(model, data, sensors, 1)
            after_tick(len(fingerprints))
        return fingerprints, sum(stats.retried for stats in sensors.stats().values())


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    card = write_card(tmp_path_factory.mktemp("scene") / "card.ply", (0.9, 0.6, 0.1))
    return tickcam.Scene(splats=[tickcam.Splat(card, pos=(2, -0.4, 1))], show=["floor"])


@pytest.fixture(scope="module")
def undisturbed(scene):
    fingerprints, _ = record(1, scene, SAMPLES)
    assert len({digest for _, _, digest in fingerprints}) == len(fingerprints)
    return fingerprints


@pytest.mark.parametrize("workers", [0, 3])
def test_any_number_of_workers_gives_the_same_bytes(scene, undisturbed, workers):
    assert record(workers, scene, SAMPLES)[0] == undisturbed


def test_killing_and_stopping_workers_at_random_changes_no_byte(scene, undisturbed):
    rng = random.Random(0)
    timers = []
    moments = sorted(rng.sample(range(SAMPLES - 100), 12), reverse=True)

    def inject_fault(count):
        if moments and count > moments[-1] and (victims := local_workers(pool)):
            moments.pop()
            kind = len(moments) % 4
            victim = rng.choice(victims)
            delay_s = rng.uniform(0, 0.003)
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
        fingerprints, retried = record(pool, scene, SAMPLES, inject_fault)
        eventually(lambda: len(local_workers(pool)) == 3)
    for timer in timers:
        timer.join()
    assert fingerprints == undisturbed
    assert not moments and retried >= 3


def test_identical_cameras_on_different_workers_agree_in_motion(monkeypatch):
    model, data = load(qvel=(2, 9))
    with tickcam.attach(model, data, rig(a=camera(), b=camera()), workers=2) as sensors:
        workers = {}  # By tick.
        resolve = Dispatcher._resolve

        def record_worker(dispatcher, result):
            workers.setdefault(result.id.tick, set()).add(result.ready.worker)
            resolve(dispatcher, result)

        monkeypatch.setattr(Dispatcher, "_resolve", record_worker)
        sensors.reset()
        frames = [fingerprint(frame) for _, _, frame in run(model, data, sensors, 200)]
    assert frames[::2] == frames[1::2] and len({digest for _, digest in frames}) == 12
    assert all(len(pair) == 2 for pair in workers.values())
