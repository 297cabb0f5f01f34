"""Poses a model in each recorded state, with no physics, for another rig, another scene or other sinks."""

import dataclasses
from collections.abc import Iterator, Sequence
from fractions import Fraction

import mujoco

from tickcam.calib.rig import Rig, resolve_sensors, sensors_of
from tickcam.errors import InputError
from tickcam.pool.channel import Channel
from tickcam.recording import records, rigs, states
from tickcam.recording.models import RecordedModels
from tickcam.recording.reader import Recording
from tickcam.replay.rerender import world_of
from tickcam.runtime.samples import Sample
from tickcam.runtime.sinks import Sink
from tickcam.scene.description import Scene, with_defaults
from tickcam.sim.model.loading import ModelLike
from tickcam.sim.poses.mounts import mount_sensor
from tickcam.sim.poses.source import MujocoSource, SimInputs
from tickcam.sim.sensors import Sensors, newest_of
from tickcam.sim.visuals.visibility import ALL_TENDONS
from tickcam.sync.cadence import Clock
from tickcam.sync.messages import WorldManifest


@dataclasses.dataclass(frozen=True, eq=False)
class _Cue:
    """One recorded reading of the world, and what stands in for its parts."""

    world: records.WorldRecord
    manifest: WorldManifest
    sources: SimInputs
    assets: dict[str, bytes] | None  # None in another scene.
    has_own_rig: bool


class _Player(Sensors):
    """Sensors that take their episodes and seeds, and what is not replaced, from a recording."""

    def __init__(self, cue: _Cue, channel: Channel, sinks: Sequence[Sink]) -> None:
        self._cue = cue
        super().__init__(cue.sources, channel, False, False, sinks)

    def begin(self, cue: _Cue, state: records.StateRecord) -> None:
        """Start an episode. It is past tick 0 already if the recorded loop never called `reset()`."""
        if cue is not self._cue:
            self._cue = cue
            self._begin_episode(self._read(cue.sources))
        if state.tick == 0 and state.ticked:
            self._audience.at(0)
            newest_of(self._finish_capture(self._launch(0, None, "reset")))

    def seek(self, tick: int) -> None:
        """Take the present state to be of its recorded tick, however `data.time` was rounded or set."""
        self._start_s = self._data.time - tick * self._timestep_s

    def change(self, cue: _Cue) -> None:
        self._cue = cue
        self.refresh(cue.sources.model, cue.sources.data, cue.sources.rig, cue.sources.scene)

    def _bind(self, binding: MujocoSource, *, starts: bool) -> None:
        self._episode.number, self._episode.seed = self._cue.world.episode, self._cue.world.seed
        super()._bind(binding, starts=starts)

    def _read(self, sources: SimInputs) -> MujocoSource:
        binding, cue = super()._read(sources), self._cue
        if cue.assets is None and not cue.has_own_rig:  # Nothing of the recording's stands in.
            return binding
        if cue.assets is not None:
            looks, world = binding.appearance, world_of(cue.manifest)
            if (looks.world.entities, len(looks.world.deformables)) != (
                world.entities,
                len(world.deformables),
            ):
                raise InputError(
                    "The model given has other flexes, or tracking lights, than the recorded one."
                )
            binding.appearance = dataclasses.replace(
                looks, world=world, assets=cue.assets, site_objects=cue.world.site_objects
            )
        if cue.has_own_rig:
            binding.mounts = rigs.recorded_mounts(
                binding, cue.world.sensors, cue.manifest, is_new_scene=cue.assets is None
            )
        else:  # A lidar's housing depends on the scene.
            binding.mounts = {
                name: mount_sensor(name, sensor, sources.model, binding.appearance, binding.clock, False)
                for name, sensor in resolve_sensors(sources.rig).items()
            }
        binding.serve(self._channel)
        return binding


class _Director:
    """Makes the calls that the recorded loop made."""

    def __init__(self, channel: Channel, sinks: Sequence[Sink]) -> None:
        self._channel, self._sinks = channel, sinks
        self._player: _Player | None = None
        self._cue: _Cue
        self._periods: dict[str, Fraction] = {}  # Of the recorded sensors that have a rate.
        self._is_new = self._starts = False  # What the next state brings.
        self._last_tick = -1
        self._posed: tuple[int, bytes] | None = None  # The tick and the values of the last state.
        # On this state: the recorded sensors that were due, those that were asked for, and ours that were.
        self._scheduled, self._asked, self._captured = set[str](), set[str](), set[str]()

    def world(self, cue: _Cue) -> None:
        self._cue, self._is_new, clock = cue, True, Clock(cue.manifest.timestep_s)
        sensors = cue.world.sensors
        self._periods = {
            name: clock.period(name, each.rate_hz) for name, each in sensors.items() if each.rate_hz
        }
        self._starts = self._starts or cue.world.starts_episode or self._player is None

    def state(self, state: records.StateRecord) -> None:
        if self._is_new or not state.imus or (state.tick, state.values) != self._posed:
            self._pose(state)
        if self._player and state.imus and self._cue.has_own_rig:
            self._player.capture(state.imus)
        elif state.imus:
            self._capture(set(state.imus))

    def _pose(self, state: records.StateRecord) -> None:
        self._posed = state.tick, state.values
        cue = self._cue
        states.write_state(
            cue.sources.model, cue.sources.data, states.split_state(state.values, cue.world.layout)
        )
        player = self._player = self._player or _Player(cue, self._channel, self._sinks)
        if self._starts:
            self._last_tick = -1
            player.begin(cue, state)
        elif self._is_new:
            player.change(cue)
        player.seek(state.tick)
        self._scheduled, self._asked, self._captured = set(), set(), set()
        if state.ticked:
            player.tick()
            self._scheduled = {
                name for name, each in self._periods.items() if state.tick // each > self._last_tick // each
            }
            self._last_tick = state.tick
        if self._starts and state.ticked and not cue.has_own_rig:
            # As at a reset, every sensor gives a sample.
            self._scheduled = set(cue.world.sensors)
            self._capture(self._on_demand())
        self._is_new = self._starts = False

    def request(self, name: str) -> None:
        if name in self._scheduled:
            self._scheduled.remove(name)
        elif not self._cue.has_own_rig:
            self._asked.add(name)
            is_all = self._asked >= {spec.name for spec in self._cue.manifest.sensors}
            self._capture(set(sensors_of(self._cue.sources.rig)) if is_all else {name, *self._on_demand()})
        elif self._player:
            self._player.capture(name)

    def _on_demand(self) -> set[str]:
        return {name for name, sensor in sensors_of(self._cue.sources.rig).items() if not sensor.rate_hz}

    def _capture(self, wanted: set[str]) -> None:
        names = [name for name in sensors_of(self._cue.sources.rig) if name in wanted - self._captured]
        if self._player and names:
            self._captured.update(names)
            self._player.capture(names)


def replay_states(
    recording: Recording,
    channel: Channel,
    *,
    rig: Rig | None = None,
    scene: Scene | None = None,
    model: ModelLike | None = None,
    sinks: Sequence[Sink] = (),
) -> Iterator[tuple[str, Sample]]:
    """Yield every sample, as in lockstep. The sinks hear what they would of a simulation."""
    samples: list[tuple[str, Sample]] = []
    models = RecordedModels(recording, model)
    director = _Director(channel, (*sinks, lambda *pair: samples.append(pair)))
    for record, _ in recording.log():
        if isinstance(record, records.WorldRecord):
            director.world(_cue(recording, record, *models.of(record), rig, scene))
        elif isinstance(record, records.StateRecord):
            director.state(record)
        elif isinstance(record, records.RequestRecord):
            for capture in record.frame.captures:
                director.request(capture.sensor)
        yield from samples
        samples.clear()


def _cue(
    recording: Recording,
    world: records.WorldRecord,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    rig: Rig | None,
    scene: Scene | None,
) -> _Cue:
    manifest = recording.manifest(world)
    hidden = world.hidden if world.has_tendons else (*world.hidden, ALL_TENDONS)
    drawn = with_defaults(scene or Scene(show=world.shown, hide=hidden), world.groups, world.sites)
    sources = SimInputs(model, data, rig or rigs.rebuild_rig(world.sensors, manifest), drawn)
    return _Cue(world, manifest, sources, None if scene else recording.assets(world), rig is None)
