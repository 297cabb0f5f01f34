"""Messages are lost, late, early, huge and malformed, between the real parts."""

import json
import random
import threading

import numpy as np
import pytest
import zenoh

import tickcam
from tests.support.networks import as_another_host
from tests.support.sims import (
    camera,
    eventually,
    fingerprint,
    load,
    pinhole,
    process,
    remote_worker,
    rig,
    run,
)
from tickcam.transport.interface import RUN_TOKENS, message_key, message_kind
from tickcam.transport.memory import MemoryTransport
from tickcam.transport.zenoh import ZenohTransport


def fingerprints(sensors, model, data, steps=60):
    return [fingerprint(sensors.reset()["front"])] + [
        fingerprint(s) for _, _, s in run(model, data, sensors, steps)
    ]


def test_lost_frames_samples_and_acknowledgements_are_sent_again(monkeypatch):
    def take():
        model, data = load()
        with tickcam.attach(model, data, rig(), workers=0, truth=True, timeout_s=1) as sensors:
            return fingerprints(sensors, model, data, 150), sensors.stats()["front"].retried

    expected, _ = take()
    rng = random.Random(1)
    put = MemoryTransport.put
    lost = set()

    def lossy(transport, key, *rest):
        if message_kind(key) in ("frame", "sample", "truth", "ready") and rng.random() < 0.2:
            lost.add(message_kind(key))
        else:
            put(transport, key, *rest)

    monkeypatch.setattr(MemoryTransport, "put", lossy)
    found, retried = take()
    assert found == expected and retried > 0 and len(lost) == 4


def test_an_acknowledgement_may_arrive_before_the_publish_call_returns(monkeypatch):
    put = MemoryTransport.put
    acknowledged = threading.Semaphore(0)

    def slow_to_return(transport, key, *rest):
        put(transport, key, *rest)
        if message_kind(key) == "ready":
            acknowledged.release()
        elif message_kind(key) == "frame":
            assert acknowledged.acquire(timeout=300)

    monkeypatch.setattr(MemoryTransport, "put", slow_to_return)
    model, data = load()
    with tickcam.attach(model, data, rig(), workers=0) as sensors:
        assert len(fingerprints(sensors, model, data)) == 4 and sensors.stats()["front"].retried == 0


def test_a_late_answer_from_the_reset_before_is_ignored(monkeypatch):
    """Two resets at tick 0, and the first one's answer turns up again just ahead of the second's."""
    put = MemoryTransport.put
    answers = []

    def replaying(transport, key, *rest):
        if message_kind(key) == "frame":
            for old in answers:
                put(transport, *old)
        elif message_kind(key) in ("sample", "ready"):
            answers.append((key, *rest))
        put(transport, key, *rest)

    monkeypatch.setattr(MemoryTransport, "put", replaying)
    model, data = load()
    with tickcam.attach(model, data, rig(), workers=0) as sensors:
        first = sensors.reset()["front"]
        data.qpos[0] = 1
        second = sensors.reset()["front"]
    assert (first.depth[8, 24], second.depth[8, 24]) == pytest.approx((3.9, 2.9))


def test_1000_samples_of_8_mb_arrive_under_load_with_no_retry(scripted):
    model, data = load()
    big = camera(intrinsics=pinhole(1280, 900), rate_hz=500, latency_s=0.006)
    with (
        as_another_host(),
        tickcam.Pool.local(0) as pool,
        remote_worker(pool.endpoint, "--mesh", "scripted"),
        tickcam.attach(model, data, rig(front=big), workers=pool) as sensors,
        process("-c", "while True: pass"),
        process("-c", "while True: pass"),
    ):
        data.qpos[0] = 1
        sensors.reset()
        run(model, data, sensors, 3)
        for tick in range(1, 1001):
            ((_, _, frame),) = run(model, data, sensors, 1)
            assert frame.stamp.tick == tick and frame.depth[-1, -1] == pytest.approx(1 + tick * 2e-4)
        assert frame.rgb.nbytes + frame.depth.nbytes > 8e6 and sensors.stats()["front"].retried == 0


def client_config(endpoint):
    settings = {
        "mode": "client",
        "connect": {"endpoints": [endpoint]},
        "scouting": {"multicast": {"enabled": False}},
    }
    return json.dumps(settings | {"transport": {"shared_memory": {"enabled": False}}})


STALLING = """
import sys, time, zenoh
def stall(sample):
    print("stalled", flush=True)
    time.sleep(30)
    print("awake", flush=True)
session = zenoh.open(zenoh.Config.from_json5(sys.argv[1]))
session.declare_subscriber("tickcam/**", zenoh.handlers.Callback(stall, indirect=False))
time.sleep(60)
"""


def test_a_subscriber_that_stalls_for_30_s_holds_up_nobody(scripted):
    large = rig(front=camera(intrinsics=pinhole(640, 480)))
    seen = []
    with (
        as_another_host(),
        tickcam.Pool.local(0) as pool,
        remote_worker(pool.endpoint, "--mesh", "scripted"),
        tickcam.attach(*load(), large, workers=pool) as sensors,
        zenoh.open(zenoh.Config.from_json5(client_config(pool.endpoint))) as bystander,
        process("-c", STALLING, client_config(pool.endpoint)) as staller,
    ):
        bystander.declare_subscriber("tickcam/ready/*", lambda _: seen.append(None))
        lines = []
        threading.Thread(target=lambda: lines.extend(map(str.strip, staller.stdout)), daemon=True).start()
        eventually(lambda: sensors.capture() and lines and seen)
        before = len(seen)
        for _ in range(200):  # 430 MB: far more than any buffer holds for the staller.
            sensors.capture()
        eventually(lambda: len(seen) >= before + 200)
        assert lines == ["stalled"] and sensors.stats()["front"].retried == 0


def test_malformed_messages_are_counted_and_the_run_goes_on():
    model, data = load()
    with tickcam.Pool.local(1) as pool, tickcam.attach(model, data, rig(), workers=pool) as sensors:
        expected = fingerprint(sensors.reset()["front"])[1]
        (worker,) = pool._dispatcher.workers
        stranger = ZenohTransport.connect(pool.endpoint, timeout_s=10)
        rng = np.random.default_rng(0)
        run_tokens = []
        unwatch = stranger.watch(RUN_TOKENS, lambda key, _: run_tokens.append(key))
        run_id = eventually(lambda: run_tokens)[0].rpartition("/")[2]
        unwatch()
        junk = [
            b"",
            b"\xc1",
            b"\x81\xa6run_id\x05",
            b"\xdd\xff\xff\xff\xff",
            b"\x91" * 100_000,
            rng.bytes(999),
        ]
        for payload in junk:
            for kind in ("frame", "probe"):
                stranger.put(message_key(kind, worker), payload)
            for kind in ("sample", "ready", "status"):
                stranger.put(message_key(kind, run_id), payload, payload[:100])
        stranger.announce("tickcam/alive/worker/odd/zz")()
        eventually(lambda: pool._transport.malformed.count == 3 * len(junk) + 1)
        for key in (
            f"asset/{run_id}/{'0' * 64}/0",
            f"asset/{run_id}/pyproject.toml/0",
            f"asset/{run_id}/../0",
        ):
            with pytest.raises(tickcam.TickcamError, match=r"no asset|SHA-256"):
                stranger.query(f"tickcam/{key}")
        stranger.close()
        assert fingerprint(sensors.capture()["front"])[1] == expected
        assert pool._dispatcher.workers == [worker]


def test_truth_stays_off_the_wire_unless_asked_for(pool):
    kinds = set()
    with as_another_host(), tickcam.Pool.connect(pool.endpoint) as guest:
        guest._transport.subscribe("tickcam/*/*", lambda key, *_: kinds.add(message_kind(key)))
        for truth in (False, True):
            with tickcam.attach(*load(), rig(), workers=guest, truth=truth) as sensors:
                sensors.reset()
            eventually(lambda: "ready" in kinds)
            assert "sample" in kinds and ("truth" in kinds) == truth
            kinds.clear()


def test_a_pools_own_runs_stay_off_the_network_and_a_guest_gets_the_same_bytes_over_it(pool):
    def run_on(workers):
        """Return the kinds of message that the pool's router carried, and the samples."""
        model, data = load()
        kinds = set()
        large = rig(front=camera(intrinsics=pinhole(160, 120)))
        with tickcam.attach(model, data, large, workers=workers, truth=True) as sensors:
            network = pool._transport._network
            undeclare = network.subscribe("tickcam/*/*", lambda key, *_: kinds.add(message_kind(key)))
            frames = [sensors.reset(seed=0)["front"], *(each for *_, each in run(model, data, sensors, 100))]
            undeclare()
            assert sensors.stats()["front"].retried == 0 and frames[0].rgb.flags.writeable
        return kinds - {"probe", "status"}, [fingerprint(frame) for frame in frames]

    own_kinds, own_frames = run_on(pool)
    with as_another_host(), tickcam.Pool.connect(pool.endpoint) as guest:
        guest_kinds, guest_frames = run_on(guest)
    assert own_kinds == set()
    assert guest_kinds == {"frame", "sample", "truth", "ready"}
    assert own_frames == guest_frames
