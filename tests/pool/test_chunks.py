"""How a batch is cut up for workers that are fast, slow or far away."""

from types import SimpleNamespace

import numpy as np
import pytest

import tickcam
from tests.support.sims import camera, load, pinhole, rig
from tickcam.pool.client import RenderClient
from tickcam.runtime import batch_engine
from tickcam.worker import request_loop, scene_cache

ROWS = 1200


class RowNumbers:
    """A renderer whose depth is the cart's x."""

    digests = frozenset()

    def __init__(self, *_):
        pass

    def render(self, captures):
        return [({"depth": self._depth(frame)}, None) for frame, _ in captures]

    def _depth(self, frame):
        x = np.frombuffer(frame.poses).reshape(frame.environments, -1, 7)[:, 1, 0]
        return np.repeat(x.astype(np.float32), 128 * 128).reshape(-1, 128)


@pytest.mark.parametrize(
    ("batch_size", "row_s", "row_round_trip_s", "largest"),
    [(1, 50e-6, 1e-4, 32), (16, 50e-6, 1e-4, 512), (16, 0.008, 0.008, 62), (16, 50e-6, 0.1, 32)],
    ids=["a CPU", "a GPU, up to 32 MB", "a slow GPU, up to half a second", "a slow network"],
)
def test_chunks_grow_only_for_a_fast_gpu(scripted, monkeypatch, batch_size, row_s, row_round_trip_s, largest):
    """The clocks are scripted: a worker's gives `row_s` for a row, and the engine's `row_round_trip_s`."""
    sizes = []
    prepare = RenderClient.prepare
    render = request_loop.Worker._render

    def timed_render(worker, jobs):
        return render(worker, jobs)[0], round(row_s * 1e9) * sum(job.frame.environments for job in jobs)

    def counted_prepare(client, frame, scene):
        sizes.append(frame.environments)
        return prepare(client, frame, scene)

    monkeypatch.setattr(scripted.Scripted, "batch", batch_size)
    monkeypatch.setattr(scene_cache, "SceneRenderer", RowNumbers)
    monkeypatch.setattr(request_loop.Worker, "_render", timed_render)
    monkeypatch.setattr(RenderClient, "prepare", counted_prepare)
    monkeypatch.setattr(batch_engine, "CHUNKS_IN_FLIGHT", 1)
    monkeypatch.setattr(
        batch_engine, "time", SimpleNamespace(perf_counter=lambda: sum(sizes) * row_round_trip_s)
    )
    depth_only = rig(front=camera(intrinsics=pinhole(128, 128), outputs="depth"))  # 64 kB a row.
    x = np.arange(ROWS)
    with tickcam.Batch(load()[0], depth_only, workers=0, mesh="scripted", splat="cpu") as batch:
        depth = batch.render(np.column_stack([x, 0 * x]))["front"].depth
    assert max(sizes) == largest and (depth[:, -1, -1] == x).all()
