"""The policy's end of a control channel."""

import contextlib
import mmap
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import ArrayLike

from tickcam.errors import InputError, SimulationError
from tickcam.hosting import layout, shared_files
from tickcam.runtime.arguments import as_vector, check_timeout


@dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """The robot's own state on one tick. The rest of the world is left out."""

    episode: int
    tick: int
    time_ns: int
    qpos: np.ndarray = field(repr=False)  # Of the channel's joints, in MuJoCo's layout.
    qvel: np.ndarray = field(repr=False)
    sensordata: np.ndarray = field(repr=False)  # The model's own sensors, as `mj_step` left them.


class ControlChannel:
    """Drives the robot of `tickcam run --control NAME`, through shared memory."""

    def __init__(self, name: str, *, timeout_s: float = 180) -> None:
        """Wait for the host. `timeout_s` bounds this and each later wait."""
        self._name, self._timeout_s = name, check_timeout(timeout_s)
        with contextlib.ExitStack() as resources:
            self._file = resources.enter_context(self._find_host())
            if not (turn := shared_files.claim(shared_files.path_of(name).with_suffix(".policy"))):
                raise InputError(f"Another policy drives the control channel {name!r}; close it first.")
            resources.enter_context(turn)
            mapped = resources.enter_context(mmap.mmap(self._file.fileno(), 0))
            self._memory = resources.enter_context(memoryview(mapped))
            self._description, self._observations, self._actions = layout.read(self._memory)
            self._resources: contextlib.ExitStack | None = resources.pop_all()
        last = self._actions.newest()
        self._sent = last.sequence if last else 0
        self._seen: layout.Packet | None = None

    @property
    def joint_names(self) -> tuple[str, ...]:
        """The joints in `qpos` and `qvel`, in order."""
        return self._description.joint_names

    @property
    def ctrl_names(self) -> tuple[str, ...]:
        """The actuator of each entry of an action."""
        return self._description.ctrl_names

    @property
    def period_s(self) -> float:
        """Simulated seconds from one observation to the next."""
        return self._description.period_s

    def observe(self) -> Observation:
        """Wait for an observation that this channel has not returned yet, and return the newest."""
        if (observation := self._next()) is None:
            raise SimulationError(f"The simulation behind the control channel {self._name!r} has ended.")
        return observation

    def act(self, ctrl: ArrayLike) -> None:
        """Answer the last observation with a value for each of `ctrl_names`. It holds until the next."""
        self._check_open()
        if self._seen is None:
            raise InputError("An action answers an observation; call observe() first.")
        values = as_vector(ctrl, len(self.ctrl_names), "ctrl")
        self._sent += 1
        self._actions.write(
            self._seen._replace(sequence=self._sent, answers=self._seen.sequence, values=values)
        )

    def __iter__(self) -> Iterator[Observation]:
        """Yield observations until the simulation ends."""
        return iter(self._next, None)

    def close(self) -> None:
        if self._resources:
            self._resources.close()
            self._resources = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find_host(self) -> BinaryIO:
        path, deadline = shared_files.path_of(self._name), time.monotonic() + self._timeout_s
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError):
                if shared_files.is_held(file := path.open("r+b")):
                    return file
                file.close()  # A host that was killed left it behind.
            time.sleep(0.02)
        raise SimulationError(
            f"No simulation opened the control channel {self._name!r} in {self._timeout_s:g} s. "
            f"Start one, as this user, with `tickcam run --control {self._name}`."
        )

    def _next(self) -> Observation | None:
        self._check_open()
        started, after = time.monotonic(), self._seen.sequence if self._seen else 0
        while not (packet := self._observations.newest(after)):
            is_alive, waited_s = shared_files.is_held(self._file), time.monotonic() - started
            if self._memory[layout.ENDED_AT]:
                if packet := self._observations.newest(after):
                    break
                return None
            if not is_alive:
                raise SimulationError(f"The simulation behind the control channel {self._name!r} has failed.")
            if waited_s > self._timeout_s:
                raise SimulationError(
                    f"No observation came in {self._timeout_s:g} s. The simulation may be paused, or waiting "
                    "in lockstep for act()."
                )
            time.sleep(shared_files.nap_s(waited_s))
        self._seen, nq, nv = packet, self._description.nq, self._description.nv
        return Observation(
            episode=packet.episode,
            tick=packet.tick,
            time_ns=packet.time_ns,
            qpos=packet.values[:nq],
            qvel=packet.values[nq : nq + nv],
            sensordata=packet.values[nq + nv :],
        )

    def _check_open(self) -> None:
        if not self._resources:
            raise InputError("This control channel is closed; open it again.")
