"""What the render client sends for a frame of several captures or environments."""

import contextlib
import queue

import numpy as np
import pytest
from msgspec.structs import replace

import tickcam
from tests.support.fault_simulator import RENDERER
from tests.support.sims import load, rig
from tickcam.errors import InputError, WorkerError
from tickcam.pool.client import PublishedScene
from tickcam.sync.messages import PROTOCOL_VERSION, Capture, WorkerInfo, WorldStateFrame, decode
from tickcam.transport.interface import message_key, worker_token
from tickcam.transport.memory import MemoryTransport

SCENE = PublishedScene("0" * 64, b"", {})
POSES_BYTES = 56 * 100


@contextlib.contextmanager
def client_with_worker(batching):
    """Yield a client, and a function that returns the next frame that its only worker gets."""
    transport = MemoryTransport()
    frames = queue.SimpleQueue()
    transport.subscribe(message_key("frame", "w"), lambda _, payload, __: frames.put(payload))
    info = WorkerInfo(protocol=PROTOCOL_VERSION, renderer=RENDERER, batching=batching)
    transport.announce(worker_token("w", info))
    with tickcam.Pool(transport, 0, None) as pool, pool.open_client(60) as client:
        yield client, lambda: decode(frames.get(timeout=60), WorldStateFrame)


def frame_for(client, **fields):
    """Two captures, each of which uses one of two earlier instants."""
    return WorldStateFrame(
        run_id=client.run_id,
        episode=0,
        tick=3,
        time_ns=30,
        scene_revision=SCENE.revision,
        poses=bytes(POSES_BYTES),
        history_ns=(10, 20),
        history=b"a" * POSES_BYTES + b"b" * POSES_BYTES,
        captures=(
            Capture(sensor="a", sequence=0, history=(0,)),
            Capture(sensor="b", sequence=0, history=(1,)),
        ),
        **fields,
    )


def assert_one_frame_per_capture(next_frame):
    for sensor, time_ns in (("a", 10), ("b", 20)):
        sent = next_frame()
        assert sent.captures == (Capture(sensor=sensor, sequence=0),)
        assert (sent.history_ns, sent.history) == ((time_ns,), sensor.encode() * POSES_BYTES)


def test_a_batching_worker_gets_the_captures_of_an_instant_in_one_frame():
    with client_with_worker(batching=True) as (client, next_frame):
        frame = frame_for(client)
        futures = client.prepare(frame, SCENE)
        assert [future.id.sensor for future in futures] == ["a", "b"]
        client.submit(futures)
        assert next_frame() == frame


def test_another_worker_gets_each_capture_with_only_its_own_history():
    with client_with_worker(batching=False) as (client, next_frame):
        client.submit(client.prepare(frame_for(client), SCENE))
        assert_one_frame_per_capture(next_frame)


def test_captures_that_fit_a_message_only_alone_go_alone(monkeypatch):
    for module in ("client", "dispatcher"):
        monkeypatch.setattr(f"tickcam.pool.{module}.MESSAGE_BYTES_MAX", 3 * POSES_BYTES)
    with client_with_worker(batching=True) as (client, next_frame):
        client.submit(client.prepare(frame_for(client), SCENE))
        assert_one_frame_per_capture(next_frame)
        with pytest.raises(InputError, match=r"state takes .* past the limit"):
            client.prepare(frame_for(client, surfaces=(bytes(POSES_BYTES),)), SCENE)


@pytest.mark.parametrize("fields", [{"environments": 2}, {"overrides": b"any"}])
def test_a_batched_frame_is_an_error_with_a_worker_that_cannot_render_it(fields):
    with client_with_worker(batching=False) as (client, _):
        futures = client.prepare(frame_for(client, **fields), SCENE)
        client.submit(futures)
        for future in futures:
            with pytest.raises(WorkerError, match="w does not set `batching`"):
                future.result()


def test_a_sample_past_the_size_limit_is_an_error_that_says_so(monkeypatch):
    with tickcam.attach(*load(), rig(), workers=0) as sensors:
        monkeypatch.setattr("tickcam.worker.request_loop.SAMPLE_BYTES_MAX", 1000)
        with pytest.raises(WorkerError, match="Put fewer environments in a frame"):
            sensors.capture()


def test_a_capture_that_cannot_be_encoded_fails_its_caller_and_spares_the_pool():
    with client_with_worker(batching=False) as (client, next_frame):
        good = frame_for(client)
        with pytest.raises(TypeError):
            client.prepare(replace(good, captures=(Capture(sensor=np.str_("a"), sequence=0),)), SCENE)
        client.submit(client.prepare(good, SCENE))
        assert_one_frame_per_capture(next_frame)
