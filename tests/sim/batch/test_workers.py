"""A `Batch` and its worker processes: faults, interrupts, sizes and memory."""

import gc
import os
import signal
import threading
import tracemalloc

import numpy as np
import psutil
import pytest

import tickcam
from tests.support import sims
from tickcam.pool import sizing
from tickcam.pool.client import RenderClient
from tickcam.runtime.batch_arrays import RowWriter
from tickcam.scene.arrays import pack
from tickcam.sim.batch import batch as batch_module
from tickcam.sync.scheduler import CaptureResult

MODEL, _ = sims.load()


def at_x(x):
    """The scripted back end draws the cart's x as the depth, and is slow or fails as x tells it to."""
    return np.column_stack([x, np.zeros(len(x))])


def after(delay_s, action):
    timer = threading.Timer(delay_s, action)
    timer.start()
    return timer


def test_a_killed_worker_an_interrupt_and_a_failing_row(scripted):
    slow = scripted.SLOW + np.arange(12.0)
    with (
        tickcam.Pool.local(2, mesh="scripted") as pool,
        tickcam.Batch(MODEL, sims.rig(), workers=pool) as batch,
    ):
        victim = sims.local_workers(pool)[0]
        after(0.15, victim.kill)
        np.testing.assert_array_equal(batch.render(at_x(slow))["front"].depth[:, 0, 0], slow)
        assert victim.poll() == -signal.SIGKILL

        with pytest.raises(KeyboardInterrupt):
            after(0.15, lambda: os.kill(os.getpid(), signal.SIGINT))
            batch.render(at_x(np.repeat(slow, 100)))
        assert not pool._dispatcher._futures
        with pytest.raises(tickcam.TickcamError, match=r"Rows \d to 3: .* the paint ran out"):
            batch.render(at_x([1, 2, 3, scripted.RAISE]))
        np.testing.assert_array_equal(batch.render(at_x([1, 2, 3]))["front"].depth[:, 0, 0], [1, 2, 3])

        after(0.15, batch.close)
        with pytest.raises(tickcam.TickcamError, match="closed"):
            batch.render(at_x(np.repeat(slow, 100)))


def test_by_default_each_core_has_a_worker_which_ends_with_a_forgotten_batch(scripted, monkeypatch):
    monkeypatch.setattr(sizing, "usable_cores", lambda: 2)
    monkeypatch.setattr(batch_module, "usable_cores", lambda: 2)
    before = set(psutil.Process().children())
    batch = tickcam.Batch(
        MODEL, sims.rig(front=sims.camera(intrinsics=sims.pinhole(160, 120))), mesh="scripted"
    )
    workers = set(psutil.Process().children()) - before
    assert len(workers) == 2

    threads = []
    prepare = RenderClient.prepare
    with monkeypatch.context() as patch:
        patch.setattr(
            RenderClient, "prepare", lambda *args: threads.append(args[1].threads_max) or prepare(*args)
        )
        batch.render(at_x([1]))
        batch.render(at_x([1, 2]))
    assert threads == [2, 1, 1]

    x = np.linspace(1, 50, 500, dtype=np.float32)
    tracemalloc.start()
    try:
        front = batch.render(at_x(x))["front"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (front.depth == x[:, None, None]).all()
    assert peak - front.rgb.nbytes - front.depth.nbytes < 5_000 * len(x)  # A second copy would take 134,000.

    del batch
    gc.collect()
    sims.eventually(lambda: not any(map(sims.is_running, workers)))


@pytest.mark.parametrize(
    ("cores", "memory_gb", "asset_mb", "expected"),
    [(1, 1, 9000, 1), (16, 64, 100, 16), (16, 32, 1000, 4), (16, 8, 3000, 1), (192, 1024, 100, 64)],
)
def test_a_large_scene_gets_fewer_workers(monkeypatch, cores, memory_gb, asset_mb, expected):
    monkeypatch.setattr(sizing, "usable_cores", lambda: cores)
    monkeypatch.setattr(sizing, "memory_bytes", lambda: memory_gb << 30)
    assert sizing.default_worker_count(asset_mb << 20, mesh="cpu", splat="cpu") == expected


@pytest.mark.parametrize(("installed", "expected"), [({"OpenGL"}, sizing.GPU_WORKERS), (set(), 16)])
def test_a_gpu_gets_few_workers_if_its_back_end_is_installed(monkeypatch, installed, expected):
    monkeypatch.setattr(sizing, "usable_cores", lambda: 16)
    monkeypatch.setattr(sizing, "memory_bytes", lambda: 64 << 30)
    monkeypatch.setattr(sizing, "may_have_gpu", lambda: True)
    monkeypatch.setattr("tickcam.render.registry.find_spec", lambda name: name in installed or None)
    assert sizing.default_worker_count(0, mesh="auto", splat="auto") == expected


def test_the_answer_replaces_a_damaged_payload_and_a_late_one_writes_nothing():
    depth = np.zeros((3, 1, 1), np.float32)

    def payload(value):
        return pack({"depth": np.full((2, 1), value, np.float32)})

    writer = RowWriter({"sample": {"depth": depth}}, slice(1, 3))
    assert writer.place("sample", payload(6)) and depth.ravel().tolist() == [0, 6, 6]
    assert writer.place("sample", payload(7)) is None
    writer.finish(CaptureResult(None, payload(7), None, None, 0))
    assert writer.place("sample", payload(8)) is None
    assert depth.ravel().tolist() == [0, 7, 7]
