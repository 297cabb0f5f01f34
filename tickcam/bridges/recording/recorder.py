"""The sink that records a simulation to an MCAP file."""

import atexit
import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Self

import mujoco

from tickcam.bridges.options import check_flag
from tickcam.bridges.outbox import BYTES_MAX, CLOSE_TIMEOUT_S, Outbox
from tickcam.bridges.recording import records, states
from tickcam.bridges.recording.pieces import Pieces
from tickcam.bridges.recording.rigs import sensor_records
from tickcam.bridges.recording.writing import File
from tickcam.bridges.ros.translator import Outgoing, Translator
from tickcam.errors import InputError, TickcamError, TickcamWarning
from tickcam.sim.events import Delivered, Event, Listener, Requested, Setting, Stepped
from tickcam.sim.samples import Sample

FLUSH_S = 0.5  # Of wall time: a killed run loses this much, and what the disk was behind by.
# `close` gives up on a disk that is slower than this.
DISK_BYTES_PER_S_MIN = 2 << 20


class Mcap(Listener):
    """Records ROS 2 messages, and all that `tickcam replay` needs. Give it to `attach` in `sinks`.

    A file that exists is refused, unless `overwrite`. The other options are those of `Ros2`.
    """

    _hears_steps = True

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
        self._translator = Translator(
            namespace=namespace,
            topics=topics,
            frames=frames,
            rates_hz=rates_hz,
            odom_tf=odom_tf,
            link_tf=link_tf,
        )
        self._rates_hz, self._path = self._translator.rates_hz, Path(os.path.expanduser(path))
        self._file, self._outbox = File(self._path, overwrite), Outbox("The recorder")
        self._pieces, self._bulk_bytes = Pieces(), 0
        self._setting: Setting | None = None
        self._reader: states.StateReader
        self._state: records.State | None = None  # The last one of this episode.
        self._state_time_s = 0.0
        self._now_ns, self._noted = 0, dict[str, int]()
        self._error: TickcamError | None = None  # Once raised. After it, the log would have a hole.
        self._process_id, self._closed = os.getpid(), threading.Event()
        threading.Thread(target=self._flush_regularly, name="tickcam-flush", daemon=True).start()
        atexit.register(self.close)

    @property
    def dropped(self) -> dict[str, int]:
        """How many messages of each topic the disk was too slow for."""
        return dict(self._outbox.dropped)

    def __call__(self, name: str, sample: Sample) -> None:
        """Record a sample's ROS messages alone. Such a recording cannot be replayed."""
        self._send(self._translator.sample(name, sample))

    def close(self) -> None:
        """Write what is queued, and the file's index."""
        if self._closed.is_set() or os.getpid() != self._process_id:
            return
        self._closed.set()
        atexit.unregister(self.close)
        try:
            self._outbox.close(CLOSE_TIMEOUT_S + (BYTES_MAX + self._bulk_bytes) / DISK_BYTES_PER_S_MIN)
        except TickcamError as error:
            if error is self._error:
                return
            raise
        self._note_drops()
        self._file.finish()
        if dropped := self.dropped:
            warnings.warn(
                f"The disk was too slow, so {self._path} lacks {sum(dropped.values()):,} messages of "
                f"{', '.join(dropped)}. Its states are whole: tickcam replay --record makes them again.",
                TickcamWarning,
                stacklevel=2,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hear(self, event: Event) -> None:
        if isinstance(event, Stepped):
            self._check_own(self._setting is not None and event.data is self._reader.data)
            self._log_state(records.State(tick=event.tick, values=self._reader.read()))
        elif isinstance(event, Requested):
            self._check_own(self._setting is not None and event.frame.run_id == self._setting.run_id)
            self._log_unticked(event.frame.tick)
            frame = event.frame
            self._log(
                records.Request(frame=frame), sum(map(len, (frame.poses, frame.history, *frame.surfaces)))
            )
        else:
            written = self._send(self._translator.hear(event))
            if isinstance(event, Setting):
                self._log_world(event)
            elif isinstance(event, Delivered) and event.ready:
                self._log(records.Answer(ready=event.ready, topics=written))

    def _check_own(self, is_own: bool) -> None:
        if not is_own:
            raise InputError("An Mcap records one simulation at a time; make one for each.")

    def _log_world(self, setting: Setting) -> None:
        binding, pieces = setting.binding, self._pieces
        model, data = binding.sources.model, binding.sources.data
        self._setting, self._reader = setting, states.StateReader(model, data)
        self._now_ns = max(self._now_ns, self._translator.offset_ns)
        world = records.World(
            episode=setting.episode,
            starts_episode=setting.starts_episode,
            seed=setting.seed,
            offset_ns=self._translator.offset_ns,
            manifest=pieces.of_bytes(binding.served.manifest),
            assets=pieces.of_assets(binding.served.assets),
            sensors=sensor_records(binding),
            rates_hz=dict(self._rates_hz),
            hidden=binding.sources.scene.hide,
            shown=binding.sources.scene.show,
            site_objects=binding.appearance.site_objects,
            has_tendons=True,
            model=pieces.of_model(model),
            mujoco=mujoco.mj_versionString(),
            layout=states.layout_of(model),
        )
        new = pieces.take_new()
        self._bulk_bytes += (size := sum(map(len, new.values())))
        # The simulation holds its scene anyway, so a large one must not crowd the messages out of the queue.
        self._put("", partial(self._file.pieces, new, self._now_ns), min(size, BYTES_MAX // 4), keep=True)
        self._log(world)
        if setting.starts_episode or self._state is None:
            self._state = None
        else:  # The state has a new layout from here on. There may have been steps since the last `tick()`.
            tick = self._state.tick + round((data.time - self._state_time_s) / binding.clock.timestep_s)
            self._log_state(records.State(tick=tick, values=self._reader.read(), ticked=False))

    def _log_unticked(self, tick: int) -> None:
        values = self._reader.read()
        if self._state is None or values != self._state.values:
            self._log_state(records.State(tick=tick, values=values, ticked=False))

    def _log_state(self, state: records.State) -> None:
        self._state, self._state_time_s = state, self._reader.data.time
        self._log(state, len(state.values))

    def _log(self, record: records.Record, size: int = 0) -> None:
        self._put(records.LOG_TOPIC, partial(self._file.log, record, self._now_ns), size, keep=True)

    def _send(self, messages: Iterable[Outgoing]) -> dict[str, str]:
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
            self._outbox.put(stream, job, size, keep=keep)
        except TickcamError as error:
            self._error = error
            raise

    def _write(self, each: Outgoing, log_ns: int, written: dict[str, str]) -> None:
        self._file.message(each.topic, each.type_name, each.encode(), log_ns, each.stamp_ns, each.latched)
        if each.stream.kind in ("image", "points"):
            written[each.stream.output or "points"] = each.topic

    def _flush_regularly(self) -> None:
        """A simulation may pause for good, so this cannot wait for its next event."""
        while not self._closed.wait(FLUSH_S):
            with contextlib.suppress(TickcamError):  # The simulation's thread hears of it.
                self._outbox.put("", self._flush, keep=True)

    def _flush(self) -> None:
        self._note_drops()
        self._file.flush()

    def _note_drops(self) -> None:
        if (dropped := self.dropped) != self._noted:
            self._noted = dropped
            self._file.log(records.Dropped(counts=dropped), self._file.now_ns)
