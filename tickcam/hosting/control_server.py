"""The simulation's end of a control channel."""

import contextlib
import mmap
import time
from typing import Self

import numpy as np

from tickcam.errors import InputError, ProtocolError, SimulationError
from tickcam.hosting import layout, shared_files
from tickcam.runtime.sinks import stream_period
from tickcam.sim import mujoco_versions
from tickcam.sim.model.names import names_of
from tickcam.sim.session import SimSession
from tickcam.sync.cadence import Cadence, snap


class ControlServer:
    """Shows the robot to a policy, and applies its actions."""

    def __init__(self, name: str, rate_hz: float, patience_s: float | None) -> None:
        """Take the name. With `patience_s`, the physics waits so long for each action, as in lockstep."""
        self.is_driven = False  # Whether the policy has acted in this episode.
        self._name, self._rate_hz, self._patience_s = name, rate_hz, patience_s
        self._path, self._resources = shared_files.path_of(name), contextlib.ExitStack()
        self._shown = self._episode_starts = self._read = self._applied = self._answered = 0
        self._waiting_since: float | None = None
        self._memory: memoryview | None = None
        if not (turn := shared_files.claim(self._path.with_suffix(".host"))):
            raise InputError(f"Another simulation has the control channel {name!r}; choose another name.")
        self._resources.enter_context(turn)
        for suffix in (".host", ".policy", ".new", ""):
            self._resources.callback(self._path.with_suffix(suffix).unlink, missing_ok=True)

    def open(self, session: SimSession) -> None:
        """Size the channel from the model. A policy sees it appear whole."""
        self._session, model, source = session, session.model, session.sensors.engine.source
        self._robot, step_s = source.robot_parts, snap(source.scene.clock.timestep_s)
        self._period = stream_period(source.scene.clock, self._rate_hz)
        joints, actuators = names_of(model, "joint"), names_of(model, "actuator")
        first_controls = mujoco_versions.first_controls(model)
        owners = np.searchsorted(first_controls, np.arange(len(session.data.ctrl)), "right") - 1
        description = layout.Description(
            nq=len(self._robot.qpos_indices),
            nv=len(self._robot.dof_indices),
            nsensordata=model.nsensordata,
            joint_names=tuple(joints[n] for n in self._robot.joints),
            ctrl_names=tuple(actuators[n] for n in owners),
            period_s=float(self._period * step_s),
        )
        draft = self._path.with_suffix(".new")
        try:
            draft.write_bytes(layout.blank(description))
            held = shared_files.claim(draft)
            assert held
            self._resources.enter_context(held)
            with draft.open("r+b") as file:
                mapped = self._resources.enter_context(mmap.mmap(file.fileno(), 0))
            draft.replace(self._path)
        except OSError as error:
            raise InputError(f"Cannot make the control channel {self._path}: {error.strerror}.") from None
        self._memory = self._resources.enter_context(memoryview(mapped))
        _, self._observations, self._actions = layout.read(self._memory)

    def restart(self) -> None:
        """Begin an episode. Answers to earlier observations no longer count."""
        self._cadence, self._episode_starts, self.is_driven = Cadence(self._period), self._shown + 1, False
        self.show()

    def show(self) -> None:
        """Publish an observation, if one is due."""
        engine = self._session.sensors.engine
        data = self._session.data
        episode = engine.episode
        tick = engine.tick
        if tick >= self._cadence.due_tick:
            self._cadence.take(tick)
            self._shown, time_ns = self._shown + 1, engine.time_ns
            own = (data.qpos[self._robot.qpos_indices], data.qvel[self._robot.dof_indices], data.sensordata)
            self._observations.write(
                layout.Packet(self._shown, self._applied, episode, tick, time_ns, np.concatenate(own))
            )

    def poll(self) -> float | None:
        """Apply a new action. Return None if the physics may step, else how long to wait and ask again."""
        if action := self._actions.newest(self._read):
            self._read = action.sequence
            # In lockstep, a second answer to one observation would land on a tick of chance.
            oldest = (
                self._episode_starts if self._patience_s is None else max(self._shown, self._answered + 1)
            )
            if oldest <= action.answers <= self._shown:
                if not np.isfinite(action.values).all():
                    raise ProtocolError(f"The policy's action {action.sequence} is not finite.")
                self._session.data.ctrl = action.values
                self.is_driven, self._answered, self._applied = True, action.answers, action.sequence
        if self._patience_s is None or self._answered == self._shown:
            self._waiting_since = None
            return None
        self._waiting_since = self._waiting_since or time.monotonic()
        if (waited_s := time.monotonic() - self._waiting_since) > self._patience_s:
            raise SimulationError(
                f"No policy answered on the control channel {self._name!r} for {self._patience_s:g} s. "
                "Start one, raise --control-timeout, or use --mode live."
            )
        return shared_files.nap_s(waited_s)

    def excuse(self) -> None:
        """The simulation was paused, which is not the policy's fault."""
        self._waiting_since = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._memory is not None and failure in (None, KeyboardInterrupt):
            self._memory[layout.ENDED_AT] = 1
        self._resources.close()
