"""The simulation's end of a control channel."""

import contextlib
import mmap
import time
from pathlib import Path
from typing import Self

import mujoco
import numpy as np

from tickcam.errors import InputError, ProtocolError, SimulationError
from tickcam.hosting import control_files, control_layout
from tickcam.hosting.control_motors import Motors
from tickcam.runtime.sinks import stream_period
from tickcam.sim import mujoco_versions
from tickcam.sim.model.names import names_of
from tickcam.sim.session import SimSession
from tickcam.sync.cadence import Cadence, snap


class ControlServer:
    """Publishes the robot's state to a policy, and applies its actions."""

    def __init__(self, name: str, rate_hz: float, timeout_s: float | None) -> None:
        """Reserve the name. With `timeout_s` it is in lockstep: the physics waits so long for each action."""
        self.has_action = False  # Whether the policy has acted in this episode.
        self._name = name
        self._rate_hz = rate_hz
        self._timeout_s = timeout_s
        self._path = control_files.channel_path(name)
        self._resources = contextlib.ExitStack()
        # Sequence numbers of observations.
        self._last_published = 0
        self._first_of_episode = 0
        self._last_answered = 0
        # Sequence numbers of actions.
        self._last_read: dict[control_layout.DoubleBuffer, int] = {}  # A policy may know only one file.
        self._last_applied = 0
        self._targets: control_layout.PdTargets | None = None
        self._waiting_since: float | None = None
        self._memory: memoryview | None = None
        lock = control_files.open_locked(self._path.with_suffix(".host"))
        if not lock:
            raise InputError(f"Another simulation has the control channel {name!r}; choose another name.")
        self._resources.enter_context(lock)
        for suffix in (".host", ".policy", ".new", control_layout.EXTENSION_SUFFIX, ""):
            self._resources.callback(self._path.with_suffix(suffix).unlink, missing_ok=True)

    def open(self, session: SimSession) -> None:
        """Create the channel's files, sized for the model. A policy looks for the one that is made last."""
        self._session = session
        model = session.model
        source = session.sensors.engine.source
        self._robot = source.robot_parts
        self._motors = Motors(model, self._robot.joints)
        step_s = snap(source.scene.clock.timestep_s)
        self._period = stream_period(source.scene.clock, self._rate_hz)
        joints = names_of(model, "joint")
        actuators = names_of(model, "actuator")
        first_controls = mujoco_versions.first_controls(model)
        actuator_of_ctrl = np.searchsorted(first_controls, np.arange(len(session.data.ctrl)), "right") - 1
        description = control_layout.ChannelDescription(
            nq=len(self._robot.qpos_indices),
            nv=len(self._robot.dof_indices),
            nsensordata=model.nsensordata,
            joint_names=tuple(joints[n] for n in self._robot.joints),
            ctrl_names=tuple(actuators[n] for n in actuator_of_ctrl),
            period_s=float(self._period * step_s),
            has_extension=True,
            joints=self._describe_joints(),
            motors=self._describe_motors(joints),
        )
        extension_path = self._path.with_suffix(control_layout.EXTENSION_SUFFIX)
        extension = self._create(extension_path, control_layout.empty_extension(description))
        self._extras, self._extended_actions = control_layout.parse_extension(extension, description)
        self._memory = self._create(self._path, control_layout.empty_channel(description))
        _, self._observations, self._actions = control_layout.parse(self._memory)

    def _describe_joints(self) -> tuple[control_layout.JointDescription, ...]:
        model = self._session.model
        return tuple(
            control_layout.JointDescription(
                kind=mujoco.mjtJoint(int(model.jnt_type[joint])).name.removeprefix("mjJNT_").lower(),
                qpos_index=int(np.searchsorted(self._robot.qpos_indices, model.jnt_qposadr[joint])),
                qvel_index=int(np.searchsorted(self._robot.dof_indices, model.jnt_dofadr[joint])),
            )
            for joint in self._robot.joints
        )

    def _describe_motors(self, joint_names: list[str]) -> tuple[control_layout.MotorDescription, ...]:
        model = self._session.model
        motors = self._motors
        return tuple(
            control_layout.MotorDescription(
                joint=joint_names[joint],
                joint_index=int(np.searchsorted(self._robot.joints, joint)),
                ctrl_index=int(motors.ctrl_indices[n]),
                is_position_servo=bool(motors.is_position_servo[n]),
                range=tuple(model.jnt_range[joint].tolist()) if model.jnt_limited[joint] else None,
            )
            for n, joint in enumerate(motors.joints)
        )

    def _create(self, path: Path, content: bytes) -> memoryview:
        """Map a new file, locked, which appears by an atomic rename."""
        new_path = self._path.with_suffix(".new")
        try:
            new_path.write_bytes(content)
            file_lock = control_files.open_locked(new_path)
            assert file_lock
            self._resources.enter_context(file_lock)
            with new_path.open("r+b") as file:
                mapped = self._resources.enter_context(mmap.mmap(file.fileno(), 0))
            new_path.replace(path)
        except OSError as error:
            raise InputError(f"Cannot make the control channel {self._path}: {error.strerror}.") from None
        return self._resources.enter_context(memoryview(mapped))

    def start_episode(self) -> None:
        """Begin an episode. Answers to earlier observations no longer count."""
        self._cadence = Cadence(self._period)
        self._first_of_episode = self._last_published + 1
        self.has_action = False
        self._targets = None
        self.publish()

    def publish(self) -> None:
        """Publish an observation, if one is due."""
        engine = self._session.sensors.engine
        data = self._session.data
        episode = engine.episode
        tick = engine.tick
        if tick >= self._cadence.due_tick:
            self._cadence.take(tick)
            self._last_published += 1
            values = (
                data.qpos[self._robot.qpos_indices],
                data.qvel[self._robot.dof_indices],
                data.sensordata,
            )
            extras = (self._session.command, data.ctrl, data.qfrc_actuator[self._motors.dof_indices])
            header = (self._last_published, self._last_applied, episode, tick, engine.time_ns)
            self._extras.write(control_layout.ControlPacket(*header, np.concatenate(extras)))
            self._observations.write(control_layout.ControlPacket(*header, np.concatenate(values)))

    def control(self) -> None:
        """Call before each step. It turns the PD targets in force, if any, into controls."""
        if self._targets is not None:
            self._motors.apply(self._targets, self._session.data)

    def poll(self) -> float | None:
        """Apply a new action. Return None if the physics may step, else how long to wait and ask again."""
        plain = self._read_new(self._actions)
        extended = self._read_new(self._extended_actions)
        for action in sorted(filter(None, (plain, extended)), key=_order_of):
            # In lockstep, a second answer to one observation would apply on an arbitrary tick.
            oldest = (
                self._first_of_episode
                if self._timeout_s is None
                else max(self._last_published, self._last_answered + 1)
            )
            is_newest = _order_of(action) > (self._last_answered, self._last_applied)
            if is_newest and oldest <= action.answers <= self._last_published:
                self._apply(action, is_extended=action is extended)
        if self._timeout_s is None or self._last_answered == self._last_published:
            self._waiting_since = None
            return None
        self._waiting_since = self._waiting_since or time.monotonic()
        waited_s = time.monotonic() - self._waiting_since
        if waited_s > self._timeout_s:
            raise SimulationError(
                f"No policy answered on the control channel {self._name!r} for {self._timeout_s:g} s. "
                "Start one, raise --control-timeout, or use --mode live."
            )
        return control_files.poll_interval_s(waited_s)

    def _read_new(self, buffer: control_layout.DoubleBuffer) -> control_layout.ControlPacket | None:
        action = buffer.newest(self._last_read.get(buffer, 0))
        if action:
            self._last_read[buffer] = action.sequence
        return action

    def _apply(self, action: control_layout.ControlPacket, *, is_extended: bool) -> None:
        if not np.isfinite(action.values).all():
            raise ProtocolError(f"The policy's action {action.sequence} is not finite.")
        data = self._session.data
        if not is_extended:
            data.ctrl = action.values
            self._targets = None
            self.has_action = True
        elif action.values[0] == control_layout.PD:
            ctrl, targets = np.split(action.values[1:], [len(data.ctrl)])
            data.ctrl = ctrl
            rows = np.split(targets, len(control_layout.PdTargets._fields))
            self._targets = control_layout.PdTargets(*rows)
            self.has_action = True
        elif action.values[0] != control_layout.KEEP:
            raise ProtocolError(f"The policy's action {action.sequence} is of no known kind.")
        self._last_answered = action.answers
        self._last_applied = action.sequence

    def reset_timeout(self) -> None:
        """Call while the simulation is paused, so that the pause does not count against the policy."""
        self._waiting_since = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._memory is not None and failure in (None, KeyboardInterrupt):
            self._memory[control_layout.ENDED_OFFSET] = 1
        self._resources.close()


def _order_of(action: control_layout.ControlPacket) -> tuple[int, int]:
    """Sequences alone do not order the actions of two policies, if one counts only those of its own file."""
    return action.answers, action.sequence
