import os

import pytest
from msgspec.structs import replace

from tests.support.fault_simulator import RENDERER, survive
from tickcam.sync import scheduler as module
from tickcam.sync.messages import CaptureId, WorkerStatus, ready_for
from tickcam.sync.scheduler import (
    CaptureFailure,
    CaptureRequest,
    CaptureResult,
    EvictWorker,
    Scheduler,
    SendFrame,
)

SEEDS = int(os.environ.get("TICKCAM_SEEDS", 200))


def test_no_wrong_or_repeated_sample_and_progress_after_healing():
    delivered = failed = cancelled = 0
    for seed in range(SEEDS):
        try:
            world = survive(seed)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        delivered, failed = delivered + len(world.delivered), failed + len(world.failed)
        cancelled += len(world.cancelled)
        assert not world.barrier._pending, f"seed {seed} leaks"
    assert cancelled > SEEDS
    assert failed < delivered / 100, "giving up would satisfy safety too"


class Sloppy(dict):
    """The barrier's table of captures, matching answers too loosely."""

    def __init__(self, matches):
        self.matches = matches

    def get(self, answer):
        return next(
            (pending for id, pending in self.items() if pending.wanted and self.matches(id, answer)), None
        )


@pytest.mark.parametrize(
    "matches",
    [
        lambda id, answer: replace(answer, episode=id.episode) == id,
        lambda id, answer: (
            answer.tick >= id.tick and replace(answer, tick=id.tick, sequence=id.sequence) == id
        ),
        lambda id, answer: replace(answer, run_id=id.run_id) == id,
    ],
    ids=["an old episode", "a later tick", "another run"],
)
def test_the_simulator_catches_a_barrier_that_accepts(matches):
    with pytest.raises(AssertionError, match=r"got b.sample"):
        for seed in range(200):
            barrier = Scheduler()
            barrier._pending = Sloppy(matches)
            survive(seed, barrier)


def request(tick, sensor="camera", run="run", timeout_s=5.0):
    return CaptureRequest(
        CaptureId(run_id=run, episode=0, tick=tick, sensor=sensor, sequence=tick), b"", False, timeout_s
    )


def ready(id, worker, **fields):
    return ready_for(id, worker=worker, renderer=RENDERER, **fields)


def answer(barrier, send, now=0.0):
    barrier.part_arrived(send.request.id, "sample", 7, b"pixels", now)
    return barrier.ready_arrived(ready(send.request.id, send.worker, checksum=7), now)


def staffed(*workers, window=2):
    barrier = Scheduler()
    for worker in workers:
        barrier.worker_joined(worker, window, 0)
    return barrier


def test_captures_go_to_the_least_busy_worker():
    barrier = staffed("a", "b", "c")
    sends = [send for tick in range(4) for send in barrier.submit(request(tick), 0)]
    assert [send.worker for send in sends] == ["a", "b", "c", "a"]
    answer(barrier, sends[2])
    assert barrier.submit(request(9), 0)[0].worker == "c"


def test_a_long_queue_does_not_starve_another_run():
    barrier = staffed("a", window=1)
    (send,) = [send for tick in range(50) for send in barrier.submit(request(tick, run="greedy"), 0)]
    barrier.submit(request(0, run="modest"), 0)
    runs = []
    for _ in range(2):
        send = answer(barrier, send)[0]
        runs.append(send.request.id.run_id)
    assert "modest" in runs


def test_an_acknowledgement_counts_only_with_its_sample_in_hand():
    barrier = staffed("a")
    id = barrier.submit(request(0), 0)[0].request.id
    assert barrier.ready_arrived(ready(id, "a", checksum=7), 0) == []
    assert barrier.part_arrived(id, "sample", 8, b"damaged", 0) == []
    (delivery,) = barrier.part_arrived(id, "sample", 7, b"whole", 0)
    assert delivery.sample == b"whole"


def test_a_worker_that_never_joined_cannot_deliver():
    barrier = staffed("a")
    (send,) = barrier.submit(request(0), 0)
    assert answer(barrier, SendFrame("stale", send.request)) == []


def test_a_capture_that_kills_every_worker_fails_alone():
    barrier, outcomes, now = staffed("w0"), {}, 0.0
    actions = barrier.submit(request(0, "innocent"), now) + barrier.submit(request(0, "poison"), now)
    actions = actions[1:]  # The first is still rendering when the second takes the worker down.
    for n in range(1, 20):
        while actions:
            action = actions.pop(0)
            if isinstance(action, CaptureResult | CaptureFailure):
                outcomes[action.id.sensor] = action
            elif action.request.id.sensor == "poison":
                actions += barrier.worker_left(action.worker, "died of signal 11", now)
                actions += barrier.worker_joined(f"w{n}", 2, now)
            else:
                actions += answer(barrier, action, now)
        now += 0.2
        actions = barrier.time_passed(now)
    assert isinstance(outcomes["innocent"], CaptureResult)
    assert outcomes["poison"].reason.count("died of signal 11") == module.ATTEMPTS_MAX


@pytest.mark.parametrize(
    ("phase", "limit_s"),
    [("rendering", 1), ("loading", module.PREPARE_S_MAX), ("compiling", module.PREPARE_S_MAX)],
)
def test_a_worker_that_answers_probes_for_ever_still_meets_a_deadline(phase, limit_s):
    barrier, now = staffed("a"), 0.0
    id = barrier.submit(request(0, timeout_s=1), now)[0].request.id
    while (
        not any(isinstance(action, EvictWorker) for action in barrier.time_passed(now)) and now < 2 * limit_s
    ):
        status = WorkerStatus(worker="a", capture=id, held=True, phase=phase, phase_ns=int(now * 1e9))
        barrier.status_arrived(status, now)
        now += 0.25
    assert limit_s <= now <= limit_s + 1.5


def test_with_no_worker_a_capture_fails_unless_one_is_starting():
    barrier = Scheduler()
    barrier.submit(request(0), 0)
    barrier.worker_promised(59)
    assert barrier.time_passed(60) == []
    (failure,) = barrier.time_passed(64.1)
    assert "no worker for 5 s" in failure.reason
