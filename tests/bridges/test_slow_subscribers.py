"""What a subscriber in another process gets when it is slow or suspended, directly and through a router."""

import contextlib
import signal
import threading

import pytest

import tickcam
from tests.support import sims, stacks
from tickcam.bridges import Dimos, send_queue, zenoh_publisher
from tickcam.errors import TickcamWarning

pytest.importorskip("rosbags")

from tickcam.bridges import Ros2

# It dials, spends a given time on each image, and reports how many it got when asked.
SUBSCRIBER = """
import json, sys, time, zenoh
endpoint, key, delay_s = sys.argv[1:]
config = {"mode": "client", "connect": {"endpoints": [endpoint]}}
config["scouting"] = {"multicast": {"enabled": False}}
config["transport"] = {"shared_memory": {"enabled": False}}
got = []
with zenoh.open(zenoh.Config.from_json5(json.dumps(config))) as session:
    callback = zenoh.handlers.Callback(lambda _: got.append(time.sleep(float(delay_s))), indirect=False)
    subscriber = session.declare_subscriber(key, callback)
    list(session.get("nothing"))  # A round trip, after which the router knows of the subscriber.
    print(flush=True)
    for _ in sys.stdin:
        print(len(got), flush=True)
"""
DEPTH = {Ros2: "0/front/depth/image_raw/**", Dimos: "dimos/depth_image/**"}
FRAMES = 41  # Of 1.2 MB, which is more than all the buffers on the way hold.
RIG = sims.rig(
    front=sims.camera(body="head", intrinsics=sims.pinhole(640, 480), outputs="depth", rate_hz=None)
)


@pytest.fixture(autouse=True)
def _small_queue(monkeypatch):
    monkeypatch.delenv("ROS_DOMAIN_ID", raising=False)
    monkeypatch.setattr(send_queue, "BYTES_MAX", 4 << 20)


@contextlib.contextmanager
def subscribed(endpoint, kind, delay_s=0.0):
    with sims.process("-c", SUBSCRIBER, endpoint, DEPTH[kind], delay_s) as child:
        assert child.stdout.readline() == "\n"
        yield child


def count_of(subscriber):
    print(file=subscriber.stdin, flush=True)
    return int(subscriber.stdout.readline())


def capture(pool, bridge, frames=FRAMES, mode="lockstep"):
    with tickcam.attach(*stacks.rover(), RIG, workers=pool, mode=mode, sinks=[bridge]) as sensors:
        for _ in range(frames):
            sensors.capture()


@pytest.mark.parametrize("kind", [Ros2, Dimos])
def test_a_slow_subscriber_gets_every_frame_up_to_the_last(pool, kind):
    with kind("tcp/127.0.0.1:0", listen=True) as bridge, subscribed(bridge.endpoint, kind, 0.04) as child:
        capture(pool, bridge)
        bridge.close()
        assert count_of(child) == FRAMES and not bridge.dropped


def test_closing_waits_for_a_subscriber_that_is_still_reading(pool):
    """It takes longer over these than the time between its keep-alives."""
    with Ros2("tcp/127.0.0.1:0", listen=True) as bridge, subscribed(bridge.endpoint, Ros2, 1.0) as child:
        capture(pool, bridge, 3)
        bridge.close()
        assert count_of(child) == 3


def test_a_router_drops_nothing_for_a_slow_subscriber(pool):
    with stacks.zenoh_recorder() as router, subscribed(router.endpoint, Ros2, 0.04) as child:
        with Ros2(router.endpoint) as bridge:
            capture(pool, bridge)
        sims.eventually(lambda: count_of(child) == FRAMES, 20)


def test_a_subscriber_that_stays_suspended_is_an_error_in_lockstep(pool, monkeypatch):
    monkeypatch.setattr(zenoh_publisher, "SEND_TIMEOUT_S", 0.3)
    bridge = Ros2("tcp/127.0.0.1:0", listen=True)
    with subscribed(bridge.endpoint, Ros2) as child:
        child.send_signal(signal.SIGSTOP)
        with pytest.raises(tickcam.TickcamError, match=r"held up Ros2 for 0\.3 s"):
            capture(pool, bridge)
    with pytest.raises(tickcam.TickcamError, match="held up"):
        bridge.close()


def test_a_subscriber_that_quits_is_no_error(pool):
    with Ros2("tcp/127.0.0.1:0", listen=True) as bridge, subscribed(bridge.endpoint, Ros2) as child:
        child.send_signal(signal.SIGSTOP)
        threading.Timer(1, child.kill).start()
        capture(pool, bridge, 20)
    assert not bridge.dropped


@pytest.mark.parametrize(("kind", "stream"), [(Ros2, "/front/depth/image_raw"), (Dimos, "depth_image")])
def test_live_mode_never_waits_and_counts_every_drop(pool, kind, stream):
    with kind("tcp/127.0.0.1:0", listen=True) as bridge, subscribed(bridge.endpoint, kind) as child:
        child.send_signal(signal.SIGSTOP)
        with pytest.warns(TickcamWarning, match="cannot keep up"):
            capture(pool, bridge, mode="live")
        child.send_signal(signal.SIGCONT)
        with pytest.warns(TickcamWarning, match=f"of {stream}"):
            bridge.close()
        assert 0 < bridge.dropped[stream] == FRAMES - count_of(child)


@pytest.mark.parametrize(("kind", "word"), [(Ros2, "/image_raw/"), (Dimos, "/color_image/")])
def test_samples_that_a_capture_overtakes_are_published(pool, kind, word):
    model, data = stacks.rover()
    rig = sims.rig(front=sims.camera(outputs="rgb", body="head", latency_s=0.05))
    with stacks.zenoh_recorder() as peer:
        with (
            kind(peer.endpoint) as bridge,
            tickcam.attach(model, data, rig, workers=pool, sinks=[bridge]) as sensors,
        ):
            sensors.reset()
            for _ in range(3):
                sims.run(model, data, sensors, 55)
                sensors.capture()
            delivered = sensors.stats()["front"].delivered
        peer.wait_until_alone()
    assert sum(word in key for key, *_ in peer.received) == delivered == 12
