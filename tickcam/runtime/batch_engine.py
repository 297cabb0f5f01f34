"""The engine behind `Batch`: it splits N rows into chunks for the workers, and stacks their samples."""

import itertools
import math
import os
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tickcam.calib.specs import CameraSpec, LidarSpec, SensorSpec
from tickcam.errors import InputError, WorkerError
from tickcam.geometry import stacked, transforms
from tickcam.pool.client import PublishedScene, RenderClient
from tickcam.pool.dispatcher import CaptureFuture
from tickcam.runtime.batch_arrays import RowWriter, SampleLayout, StackedArrays
from tickcam.runtime.batch_episodes import RowEpisodes
from tickcam.runtime.batch_samples import FrameBatch, IntrinsicsBatch, ScanBatch
from tickcam.runtime.samples import Samples, Truth
from tickcam.runtime.source import CompiledScene, SensorMount
from tickcam.scene.arrays import Arrays, pack
from tickcam.sync.messages import Capture, WorldStateFrame, make_manifest

# A chunk's frame, and each of its samples, stay within this unless one row is larger. That is far below the
# limits of a message, and it bounds the workers' buffers and shared memory.
CHUNK_BYTES_MAX = 4 << 20
CHUNK_ROWS_MAX = 32
# A shorter chunk costs the caller too much in messages. A longer one is much to repeat if a worker dies.
CHUNK_S_MIN = 0.01
CHUNK_S_MAX = 0.5
# For each worker: one that it renders, one in its queue, and some slack, since chunks end out of order.
CHUNKS_IN_FLIGHT = 4

_WARM_UP_EPISODE = -1


class RowStates(NamedTuple):
    """Some consecutive rows, as the parts of a `WorldStateFrame`."""

    poses: np.ndarray  # (rows, entities, 7) float64.
    surfaces: tuple[bytes, ...]
    overrides: Arrays
    housings: Mapping[str, tuple[tuple[int, ...], ...]]  # By lidar and row, where they are not its spec's.


class BatchSource(Protocol):
    """The N environments of one call. Rows are posed chunk by chunk, while workers draw the earlier ones."""

    count: int
    scene: CompiledScene
    sensor_overrides: Arrays  # The overrides that have a column for each sensor, for all N rows.

    def states(self, rows: slice) -> RowStates: ...


class _Chunk(NamedTuple):
    rows: slice
    captures: list[tuple[CaptureFuture, RowWriter]]


class _Call:
    """What one call has gathered so far."""

    def __init__(
        self, source: BatchSource, episodes: RowEpisodes, layouts: Mapping[str, SampleLayout], tick: int
    ) -> None:
        self.source = source
        self.episodes = episodes
        self.tick = tick  # It tells this call's captures from those of all others.
        self.mounts = {name: source.scene.mounts[name] for name in layouts}
        self.arrays = {name: layout.allocate(source.count) for name, layout in layouts.items()}
        # The poses of each sensor's entity and body.
        self.parents = [(mount.entity, mount.body) for mount in self.mounts.values()]
        self.parent_poses = np.empty((source.count, len(layouts), 2, 7))
        self.in_flight: deque[_Chunk] = deque()


class BatchEngine:
    """Use it from one thread at a time, though any thread or signal handler may `close` it."""

    def __init__(self, scene: CompiledScene, client: RenderClient, cores: int) -> None:
        """Every later source must have the sensors of this scene.

        `cores` are shared out among the workers that a call keeps busy. With 0, each uses its own number.
        """
        self._cores = cores
        self._client = client
        self._process_id = os.getpid()
        self._closed = False
        self._published: dict[CompiledScene, PublishedScene] = {}
        self._layouts = {
            spec.name: SampleLayout(spec, scene.mounts[spec.name].truth) for spec in scene.rendered_specs
        }
        self._episodes = RowEpisodes(has_noise=any(spec.noise for spec in scene.rendered_specs))
        self._calls = itertools.count()
        # As last measured: a worker's time for one row of all sensors, and a row's size in a frame.
        self._row_s = CHUNK_S_MAX
        self._frame_row_bytes = CHUNK_BYTES_MAX

    def warm_up(self, source: BatchSource) -> None:
        """Have workers load the scene and each sensor's kernels. The source has a row for each worker."""
        episodes = RowEpisodes(has_noise=True).advanced(source.count, 0, 0, np.zeros(source.count, bool))
        for name, layout in self._layouts.items():
            self._row_s = CHUNK_S_MAX  # Chunks of one row, so that each worker gets one.
            self._run(_Call(source, episodes, {name: layout}, next(self._calls)), _WARM_UP_EPISODE)

    def render(self, source: BatchSource, seed: int | None, dt_ns: int, reset: np.ndarray) -> Samples:
        self.check_open()
        self._episodes = self._episodes.advanced(source.count, seed, dt_ns, reset)
        call = _Call(source, self._episodes, self._layouts, next(self._calls))
        self._run(call, 0)
        return {spec.name: _sample(call, spec, n) for n, spec in enumerate(source.scene.rendered_specs)}

    def check_open(self) -> None:
        if self._closed:
            raise InputError("This Batch is closed; make another.")
        if os.getpid() != self._process_id:
            raise WorkerError("A Batch does not survive a fork. Make it in the process that uses it.")

    def close(self) -> None:
        self._closed = True
        self._client.close()

    def _run(self, call: _Call, episode: int) -> None:
        """Render every row. After an error or an interrupt, no capture of this call is left waiting."""
        count = call.source.count
        start = 0
        try:
            while start < count or call.in_flight:
                workers = max(1, self._client.worker_count)
                if start < count and len(call.in_flight) < CHUNKS_IN_FLIGHT * workers:
                    rows = slice(start, start + self._chunk_rows(count, start, workers))
                    chunk = self._prepare(call, rows, episode)
                    call.in_flight.append(chunk)
                    self._client.submit([future for future, _ in chunk.captures])
                    start = rows.stop
                else:
                    self._collect(call.in_flight[0])
                    call.in_flight.popleft()
        finally:
            for chunk in call.in_flight:
                for future, _ in chunk.captures:
                    self._client.cancel(future)
        self._client.raise_warnings()

    def _chunk_rows(self, count: int, start: int, workers: int) -> int:
        """Guided self-scheduling: chunks shrink towards the end, so that the workers finish together."""
        remaining = count - start
        fewest = min(CHUNK_S_MIN / self._row_s, count / workers)
        row_bytes = max(self._frame_row_bytes, *(layout.row_bytes for layout in self._layouts.values()))
        most = min(CHUNK_ROWS_MAX, CHUNK_BYTES_MAX // row_bytes, CHUNK_S_MAX // self._row_s, remaining)
        return max(1, math.ceil(min(max(remaining / (2 * workers), fewest), most)))

    def _threads_max(self, samples: int) -> int:
        busy_workers = max(1, min(self._client.worker_count, samples))
        return max(1, round(self._cores / busy_workers)) if self._cores else 0

    def _prepare(self, call: _Call, rows: slice, episode: int) -> _Chunk:
        source = call.source
        states = source.states(rows)
        call.parent_poses[rows] = states.poses[:, call.parents]
        overrides = states.overrides | {name: each[rows] for name, each in source.sensor_overrides.items()}
        captures = tuple(
            Capture(
                sensor=name,
                sequence=rows.start,
                seeds=call.episodes.capture_seeds(name, rows) if mount.spec.noise else (),
                truth=mount.truth,
                grid=isinstance(mount.spec, LidarSpec),
                housings=states.housings.get(name, ()),
            )
            for name, mount in call.mounts.items()
        )
        published = self._publish(source.scene)
        frame = WorldStateFrame(
            run_id=self._client.run_id,
            episode=episode,
            tick=call.tick,
            time_ns=0,
            times_ns=call.episodes.times_ns(rows),
            scene_revision=published.revision,
            environments=len(states.poses),
            poses=states.poses.tobytes(),
            surfaces=states.surfaces,
            overrides=pack(overrides) if overrides else b"",
            captures=captures,
            threads_max=self._threads_max(source.count * len(captures)),
        )
        frame_bytes = len(frame.poses) + len(frame.overrides) + sum(map(len, frame.surfaces))
        self._frame_row_bytes = frame_bytes // frame.environments
        chunk = _Chunk(rows, [])
        for future in self._client.prepare(frame, published):
            writer = RowWriter(call.arrays[future.id.sensor], rows)
            future.place = writer.place
            chunk.captures.append((future, writer))
        return chunk

    def _collect(self, chunk: _Chunk) -> None:
        render_ns = 1
        for future, writer in chunk.captures:
            self.check_open()  # If it was closed before these were sent, no answer will come.
            future.wait()
            self.check_open()
            try:
                result = future.result()
            except WorkerError as error:
                if future.id.episode == _WARM_UP_EPISODE:
                    raise
                raise WorkerError(f"Rows {chunk.rows.start} to {chunk.rows.stop - 1}: {error}") from None
            writer.finish(result)
            render_ns += result.ready.render_ns
        self._row_s = render_ns / 1e9 / (chunk.rows.stop - chunk.rows.start)

    def _publish(self, scene: CompiledScene) -> PublishedScene:
        if scene not in self._published:
            manifest = make_manifest(
                scene.world,
                scene.rendered_specs,
                timestep_s=scene.clock.timestep_s,
                run_id=self._client.run_id,
            )
            self._published[scene] = self._client.publish(manifest, scene.assets)
        return self._published[scene]


def _sample(call: _Call, spec: SensorSpec, column: int) -> FrameBatch | ScanBatch:
    source = call.source
    arrays: StackedArrays = call.arrays[spec.name]
    overrides = {name: each[:, column] for name, each in source.sensor_overrides.items()}
    mount = call.mounts[spec.name]
    T_body_sensor, T_world_sensor = _sensor_poses(mount, overrides, call.parent_poses[:, column])
    stamp = call.episodes.stamps(source.scene.clock.timestep_s)
    fields: dict[str, Any] = {"stamp": stamp, "T_body_sensor": T_body_sensor, **arrays["sample"]}
    if mount.truth:
        fields["truth"] = Truth(T_world_sensor=T_world_sensor, **arrays["truth"])
    if isinstance(spec, CameraSpec):
        return FrameBatch(intrinsics=_intrinsics(spec, overrides, source.count), **fields)
    return ScanBatch(start_time_ns=stamp.time_ns - round(spec.sweep_s * 1e9), **fields)


def _sensor_poses(mount: SensorMount, overrides: Arrays, parents: np.ndarray) -> Sequence[np.ndarray]:
    """Return (N, 4, 4) `T_body_sensor` and `T_world_sensor`, from the poses of its entity and its body."""
    if "sensor_pose" in overrides:
        poses = overrides["sensor_pose"]
        T_entity_sensor = stacked.transforms_from_poses(poses[:, :3], poses[:, 3:])
    else:
        T_entity_sensor = np.tile(mount.T_entity_sensor, (len(parents), 1, 1))
    T_world_parents = stacked.transforms_from_poses(parents[..., :3], parents[..., 3:])
    T_world_sensor = T_world_parents[:, 0] @ T_entity_sensor
    if mount.entity == mount.body:
        return T_entity_sensor, T_world_sensor
    return transforms.invert(T_world_parents[:, 1]) @ T_world_sensor, T_world_sensor


def _intrinsics(spec: CameraSpec, overrides: Arrays, count: int) -> IntrinsicsBatch:
    lens = spec.intrinsics
    own = {"sensor_intrinsics": (lens.fx, lens.fy, lens.cx, lens.cy), "sensor_distortion": lens.distortion}
    values = {name: np.tile(np.array(each, np.float64), (count, 1)) for name, each in own.items()} | overrides
    fx, fy, cx, cy = values["sensor_intrinsics"].T.copy()
    return IntrinsicsBatch(
        width=lens.width,
        height=lens.height,
        model=lens.model,
        fx=fx,
        fy=fy,
        cx=cx,
        cy=cy,
        distortion=values["sensor_distortion"][:, : len(lens.distortion)].copy(),
    )
