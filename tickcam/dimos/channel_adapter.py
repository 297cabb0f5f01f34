"""What the hardware adapters share: a control channel that is read and written as a robot's driver is."""

import logging
import threading
from collections.abc import Callable, Sequence

from dimos.hardware.spec import JointLimits

from tickcam.errors import InputError, SimulationError, suggest
from tickcam.hosting.control_channel import ControlChannel, Observation

log = logging.getLogger("tickcam")

Action = Callable[[ControlChannel, Observation], None]


class ChannelAdapter:
    """A coordinator reads its hardware on each tick, but writes only while a task is active.

    So an observation is answered by the first write after it was read, or else by the next read. A run in
    lockstep then waits for a slow task, and goes on with none.
    """

    def __init__(self, address: str | None, timeout_s: float) -> None:
        if address is None:
            raise InputError("Give the hardware an address: the NAME of `tickcam run --control NAME`.")
        self._address = str(address)
        self._timeout_s = timeout_s
        self._lock = threading.Lock()  # Remote calls come on other threads than the ticks.
        self._channel: ControlChannel | None = None
        self._is_answered = False
        self._unsent: Action | None = None
        self._error = ""

    @property
    def observation(self) -> Observation:
        """The one that the coordinator read last, for a task that needs more than DimOS passes on."""
        return self._observation

    def connect(self) -> bool:
        self.disconnect()
        channel = ControlChannel(self._address, timeout_s=self._timeout_s)
        try:
            self._match_joints(channel)
            self._observation = channel.observe()
        except BaseException:
            channel.close()
            raise
        self._previous = self._observation
        self._is_answered = False
        self._unsent = None
        self._error = ""
        self._channel = channel
        return True

    def disconnect(self) -> None:
        with self._lock:
            self._close()

    def is_connected(self) -> bool:
        return self._channel is not None

    def _match_joints(self, channel: ControlChannel) -> None:
        """Find the hardware's joints in the channel, or raise an error."""
        raise NotImplementedError

    def _read(self) -> Observation:
        """Return the newest observation, with no wait."""
        with self._lock:
            if self._channel:
                self._answer(self._channel)
                try:
                    observation = self._channel.poll()
                except SimulationError as error:
                    log.warning("%s", error)
                    self._error = str(error)
                    self._close()
                else:
                    if observation:
                        self._take(observation)
            return self._observation

    def _write(self, action: Action) -> bool:
        with self._lock:
            if not self._channel:
                return False
            self._unsent = action
            self._answer(self._channel)
            return True

    def _take(self, observation: Observation) -> None:
        self._previous = self._observation
        if observation.episode != self._previous.episode:
            self._previous = observation
            self._unsent = None
        self._observation = observation
        self._is_answered = False

    def _answer(self, channel: ControlChannel) -> None:
        if self._is_answered:
            return
        action = self._unsent
        self._unsent = None
        if action:
            action(channel, self._observation)
        else:
            channel.keep()
        self._is_answered = True

    def _close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None


def motor_indices(channel: ControlChannel, joints: Sequence[str] | None, count: int) -> list[int]:
    """Return the index among the channel's motors of each of `count` joints, by default all in order."""
    names = channel.motor_names
    joints = names if joints is None else joints
    for joint in joints:
        if joint not in names:
            raise InputError(f"The robot has no joint {joint!r} with a motor. {suggest(joint, names)}")
    if len(set(joints)) != len(joints):
        raise InputError(f"`joints` names a joint twice: {', '.join(joints)}.")
    if len(joints) != count:
        raise InputError(
            f"The hardware has {count} joints, but the robot has these {len(joints)}: {', '.join(joints)}. "
            "Name one of the model's for each, as `joints` in adapter_kwargs."
        )
    return [names.index(joint) for joint in joints]


def joint_limits(ranges: Sequence[tuple[float, float] | None]) -> JointLimits:
    """A model has no limits of velocity."""
    return JointLimits(
        position_lower=[limits[0] if limits else None for limits in ranges],
        position_upper=[limits[1] if limits else None for limits in ranges],
        velocity_max=[None] * len(ranges),
    )
