"""The sink that records a simulation to an MCAP file."""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Self

import mujoco
from msgspec.structs import replace

from tickcam.bridges.mcap.writer import McapWriter
from tickcam.bridges.options import check_flag
from tickcam.bridges.reorder import ReorderBuffer
from tickcam.bridges.ros.translator import RosMessage, RosTranslator
from tickcam.bridges.send_queue import BYTES_MAX, SendQueue
from tickcam.errors import InputError, TickcamError
from tickcam.recording import records, states
from tickcam.recording.pieces import PieceStore
from tickcam.recording.rigs import sensor_records
from tickcam.runtime.observer import (
    CaptureRequested,
    Event,
    Observer,
    PhysicsStepped,
    SampleDelivered,
    SceneLoaded,
)
from tickcam.runtime.samples import Sample
from tickcam.scene.description import sites_of
from tickcam.sim.poses.source import MujocoSource

FLUSH_S = 0.5  # Of wall time: a killed run loses this much, and what the disk was behind by.
# A worker's own name holds its host's, and a recording may be handed to anyone.
_WORKER_NAME = "worker"


class Mcap(Observer):
    """Records ROS 2 messages, and all that `tickcam replay` needs. Give it to `attach` in `sinks`.

    A file that exists is refused, unless `overwrite`. The other options are those of `Ros2`.
    """

    observes_steps = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        namespace: str = "",
        topics: Mapping[str, str | None] | None = None,
        frames: Mapping[str, str] | None = None,
        rates_hz: Mapping[str, float] | None = None,
        odom_tf: bool = True,
        link_tf: bool = True,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Mcap takes the path of the file to write, not {path!r}.")
        check_flag(overwrite, "overwrite")
        self._translator = RosTranslator(
            namespace=namespace,
            topics=topics,
            frames=frames,
            rates_hz=rates_hz,
            odom_tf=odom_tf,
            link_tf=link_tf,
        )
        self.rates_hz, self._path = self._translator.rates_hz, Path(os.path.expanduser(path))
        self._file, self._queue = McapWriter(self._path, overwrite), SendQueue("The recorder")
        self._pieces = PieceStore()
        self._reorder = ReorderBuffer()
        self._is_flush_queued = False
        self._unscheduled = set[str]()  # The sensors with no rate.
        self._setting: SceneLoaded | None = None
        self._reader: states.StateReader
        self._state: records.StateRecord | None = None  # The last one of this episode.
        self._state_time_s = 0.0
        self._now_ns, self._noted = 0, dict[str, int]()
        self._error: TickcamError | None = None  # Once raised. After it, the log would have a hole.
        self._reported: TickcamError | None = None  # `close` does not raise this one again.
        self._process_id, self._closed = os.getpid(), threading.Event()
        threading.Thread(target=self._flush_regularly, name="tickcam-flush", daemon=True).start()
        atexit.register(self.close)

    @property
    def dropped(self) -> dict[str, int]:
        """How many messages of each topic live mode has dropped for a slow disk."""
        return self._queue.dropped

    def __call__(self, name: str, sample: Sample) -> None:
        """Record a sample's ROS messages alone. Such a recording cannot be replayed."""
        self._send(self._translator.sample(name, sample))
        self._throttle()

    def close(self) -> None:
        """Write what is queued, and the file's index."""
        if self._closed.is_set() or os.getpid() != self._process_id:
            return
        self._closed.set()
        atexit.unregister(self.close)
        try:
            try:
                self._queue.put_for(self._reorder.flush(), self._record)
            finally:
                self._queue.close(self._finish)
        except TickcamError as error:
            if error is not self._reported:
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_event(self, event: Event) -> None:
        self._queue.put_for(self._reorder.push(event), self._record)
        self._throttle()

    def _throttle(self) -> None:
        try:
            self._queue.throttle()
        except TickcamError as error:
            self._reported = error
            raise

    def _record(self, event: Event) -> None:
        if isinstance(event, PhysicsStepped):
            self._check_own(self._setting is not None and event.run_id == self._setting.run_id)
            self._log_state(records.StateRecord(tick=event.tick, values=self._reader.read()))
        elif isinstance(event, CaptureRequested):
            self._check_own(self._setting is not None and event.frame.run_id == self._setting.run_id)
            self._log_unticked(event.frame.tick)
            frame = event.frame
            size = sum(map(len, (frame.poses, frame.history, *frame.surfaces)))
            self._log(records.RequestRecord(frame=frame, lockstep=not self._queue.live), size)
        else:
            written = self._send(self._translator.from_event(event))
            if isinstance(event, SceneLoaded):
                self._log_world(event)
            elif isinstance(event, SampleDelivered) and event.ready:
                self._log(
                    records.AnswerRecord(ready=replace(event.ready, worker=_WORKER_NAME), topics=written)
                )
            elif isinstance(event, SampleDelivered) and (event.on_demand or event.name in self._unscheduled):
                self._log_imu_capture(event.name, event.sample.stamp.tick)

    def _check_own(self, is_own: bool) -> None:
        if not is_own:
            raise InputError("An Mcap records one simulation at a time; make one for each.")

    def _log_world(self, setting: SceneLoaded) -> None:
        source = setting.source
        assert isinstance(source, MujocoSource)
        model = source.model
        data = source.data
        pieces = self._pieces
        self._setting, self._reader = setting, states.StateReader(model, data)
        self._now_ns = max(self._now_ns, self._translator.offset_ns)
        world = records.WorldRecord(
            episode=setting.episode,
            starts_episode=setting.starts_episode,
            seed=setting.seed,
            offset_ns=self._translator.offset_ns,
            manifest=pieces.of_bytes(setting.manifest),
            assets=pieces.of_assets(setting.assets),
            sensors=sensor_records(source.inputs.rig, setting.mounts),
            rates_hz=dict(self.rates_hz),
            hidden=source.inputs.scene.hide,
            shown=source.inputs.scene.show,
            groups=source.inputs.groups,
            sites=sites_of(source.inputs.scene),
            site_objects=source.visuals.site_objects,
            has_tendons=True,
            model=pieces.of_model(model),
            mujoco=mujoco.mj_versionString(),
            layout=states.state_layout(model),
        )
        self._unscheduled = {name for name, each in world.sensors.items() if each.rate_hz is None}
        new = pieces.unwritten
        for name, piece in new.items():
            # The simulation holds its scene anyway, so a large one must not crowd the messages out.
            size = min(len(piece), BYTES_MAX // 4 // len(new))
            self._put("", partial(self._file.piece, name, piece, self._now_ns), size, keep=True)
        new.clear()
        self._log(world)
        if setting.starts_episode or self._state is None:
            self._state = None
        else:  # The state has a new layout from here on. There may have been steps since the last `tick()`.
            tick = self._state.tick + round((data.time - self._state_time_s) / setting.clock.timestep_s)
            self._log_state(records.StateRecord(tick=tick, values=self._reader.read(), ticked=False))

    def _log_unticked(self, tick: int) -> None:
        values = self._reader.read()
        if self._state is None or values != self._state.values:
            self._log_state(records.StateRecord(tick=tick, values=values, ticked=False))

    def _log_imu_capture(self, name: str, tick: int) -> None:
        if self._state and tick < self._state.tick:  # An exception delayed it, and its state is gone.
            return
        self._log_state(
            records.StateRecord(tick=tick, values=self._reader.read(), ticked=False, imus=(name,))
        )

    def _log_state(self, state: records.StateRecord) -> None:
        self._state, self._state_time_s = state, self._reader.data.time
        self._log(state, len(state.values))

    def _log(self, record: records.Record, size: int = 0) -> None:
        self._put(records.LOG_TOPIC, partial(self._file.log, record, self._now_ns), size, keep=True)

    def _send(self, messages: Iterable[RosMessage]) -> dict[str, str]:
        """Queue them. The dictionary returned gains each output's topic as its message is written."""
        written: dict[str, str] = {}
        for each in messages:
            if each.topic == records.LOG_TOPIC:
                raise InputError(f"topics: a recording keeps {each.topic} for itself. Choose another name.")
            self._now_ns = max(self._now_ns, each.publish_ns)
            self._put(each.topic, partial(self._write, each, self._now_ns, written), each.size, each.latched)
        return written

    def _put(self, stream: str, job: Callable[[], object], size: int, keep: bool) -> None:
        if self._error:
            raise self._error
        try:
            self._queue.put(stream, job, size, keep=keep)
        except TickcamError as error:
            self._error = error
            if not self._closed.is_set():
                self._reported = error
            raise

    def _write(self, each: RosMessage, log_ns: int, written: dict[str, str]) -> None:
        self._file.message(each.topic, each.type_name, each.encode(), log_ns, each.stamp_ns, each.latched)
        if each.stream.kind in ("image", "points"):
            written[each.stream.output or "points"] = each.topic

    def _flush_regularly(self) -> None:
        """A simulation may pause for good, so this cannot wait for its next event."""
        while not self._closed.wait(FLUSH_S):
            if not self._is_flush_queued:
                self._is_flush_queued = True
                with contextlib.suppress(TickcamError):  # The simulation's thread hears of it.
                    self._queue.put("", self._flush, keep=True)

    def _flush(self) -> None:
        self._is_flush_queued = False
        if not self._closed.is_set():
            self._note_drops()
            self._file.flush()

    def _finish(self) -> None:
        self._note_drops()
        self._file.finish()

    def _note_drops(self) -> None:
        if (dropped := self.dropped) != self._noted:
            self._noted = dropped
            self._file.log(records.DroppedRecord(counts=dropped), self._file.now_ns)
