"""Workers that render nothing, to measure all that lies around rendering.

`InstantRenderer` takes the renderer's place in real workers. `serve_slowly` is many workers in one process,
so as to cost little, that each answer after 5 ms.

    python -m benchmarks.stand_in pool WORKERS
    python -m benchmarks.stand_in slow ENDPOINT WORKERS WIDTH HEIGHT
"""

import contextlib
import heapq
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np

import tickcam
from tickcam.scene.arrays import Arrays, pack
from tickcam.sync import messages
from tickcam.transport.direct import WorkerTransport
from tickcam.transport.interface import inbox_pattern, message_key, message_kind, worker_token

SERVICE_S = 0.005
RENDERER = messages.RendererIdentity(name="stand-in", version="1", backends="none", hardware="none")


class InstantRenderer:
    """Answers for cameras with RGB and depth, from arrays that it filled once."""

    digests = frozenset()

    def __init__(self, manifest: messages.WorldManifest, *_: object) -> None:
        self._lenses = {spec.name: spec.intrinsics for spec in manifest.sensors}
        self._filled: dict[str, Arrays] = {}

    def render(self, captures: Sequence[tuple[messages.WorldStateFrame, messages.Capture]]) -> list:
        return [(self._sample(capture.sensor, frame.environments), None) for frame, capture in captures]

    def _sample(self, sensor: str, environments: int) -> Arrays:
        lens = self._lenses[sensor]
        height = environments * lens.height
        if sensor not in self._filled or len(self._filled[sensor]["depth"]) < height:
            rgb = np.ones((height, lens.width, 3), np.uint8)
            self._filled[sensor] = {"rgb": rgb, "depth": np.ones((height, lens.width), np.float32)}
        sample = {name: array[:height] for name, array in self._filled[sensor].items()}
        return sample | {"rows": np.full(environments, lens.height, np.int32)}


class InstantBackend:
    """A mesh back end only in name: a worker that opens it renders with `InstantRenderer`."""

    version = "1"
    hardware = "none"
    batch = 16  # As a GPU's.

    def __init__(self) -> None:
        mock.patch("tickcam.worker.scene_cache.SceneRenderer", InstantRenderer).start()


@contextlib.contextmanager
def instant_pool(workers: int) -> Iterator[tickcam.Pool]:
    """Yield a pool whose own workers answer at once."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(sys, "path", [folder, *sys.path]):
        info = Path(folder, "stand_in-1.dist-info")
        info.mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stand-in\nVersion: 1\n")
        (info / "entry_points.txt").write_text(
            "[tickcam.mesh]\ninstant = benchmarks.stand_in:InstantBackend\n"
        )
        with tickcam.Pool.local(workers, mesh="instant", splat="cpu") as pool:
            yield pool


def host_instant_pool(workers: int) -> None:
    """Print the pool's endpoint once its workers have joined, and serve until standard input ends."""
    with instant_pool(workers) as pool, pool.open_client(timeout_s=30) as client:
        client.wait_for_workers()
        print(pool.endpoint, flush=True)
        sys.stdin.read()


def serve_slowly(endpoint: str, count: int, width: int, height: int) -> None:
    transport = WorkerTransport(endpoint, timeout_s=30)
    sample = pack(
        {"rgb": np.zeros((height, width, 3), np.uint8), "depth": np.ones((height, width), np.float32)}
    )
    checksum = messages.checksum(sample)
    free_at = {}
    changed = threading.Condition()
    answers: list[tuple[float, str, messages.CaptureId]] = []

    def on_message(key: str, payload: bytes, _: bytes) -> None:
        if message_kind(key) == "frame":
            frame = messages.decode(payload, messages.WorldStateFrame)
            name = key.rpartition("/")[2]
            with changed:
                free_at[name] = max(free_at.get(name, 0), time.perf_counter()) + SERVICE_S
                heapq.heappush(answers, (free_at[name], name, messages.capture_id(frame, frame.captures[0])))
                changed.notify()

    info = messages.WorkerInfo(protocol=messages.PROTOCOL_VERSION, renderer=RENDERER)
    declared = []
    for name in (f"stand-in-{n}" for n in range(count)):
        declared += [
            transport.subscribe(inbox_pattern(name), on_message),
            transport.announce(worker_token(name, info)),
        ]
    print("ready", flush=True)
    while True:
        with changed:
            while not answers or answers[0][0] > time.perf_counter():
                changed.wait(answers[0][0] - time.perf_counter() if answers else 1)
            _, name, id = heapq.heappop(answers)
        transport.put_buffers(message_key("sample", id.run_id), [sample], messages.encode(id))
        ready = messages.ready_for(id, worker=name, renderer=RENDERER, checksum=checksum)
        transport.put(message_key("ready", id.run_id), messages.encode(ready))


if __name__ == "__main__":
    if sys.argv[1] == "pool":
        host_instant_pool(int(sys.argv[2]))
    else:
        serve_slowly(sys.argv[2], *map(int, sys.argv[3:]))
