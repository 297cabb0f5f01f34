"""Holds the newest velocity command from another process, until it expires in simulated time."""

import itertools
import logging
from collections import Counter, deque

from tickcam.errors import InputError
from tickcam.sim.kinematic.command import STOP, VelocityCommand

log = logging.getLogger("tickcam")

TIMEOUT_S = 0.5  # As ROS's own base controllers have it.

_ARRIVALS = itertools.count()  # Shared, so that it orders the commands of different inboxes.


class CommandInbox:
    """Any thread may `put`. The simulation's thread calls `current`.

    Attributes:
        faults: How many commands were "refused", and how many "expired" while they were moving the robot.
    """

    def __init__(self, source: str, timeout_s: float = TIMEOUT_S) -> None:
        """`source` names the sender in warnings."""
        self.source = source
        self.timeout_s = timeout_s
        self.faults: Counter[str] = Counter()
        self._arrived: deque[tuple[int, VelocityCommand]] = deque(maxlen=1)
        self._command: VelocityCommand | None = None
        self._received_ns = 0

    @property
    def arrival(self) -> int | None:
        """The place, among those of all inboxes, of a command that `current` has yet to take, or None."""
        return self._arrived[0][0] if self._arrived else None

    def put(self, vx: object, vy: object, wz: object) -> None:
        """Replace the command. One that is not finite, or past the limits, stops the robot."""
        try:
            self._arrived.append((next(_ARRIVALS), VelocityCommand.checked(vx, vy, wz)))
        except InputError as error:
            self.refuse(str(error))

    def refuse(self, reason: str) -> None:
        """Stop the robot, since what came was no command."""
        self._arrived.append((next(_ARRIVALS), STOP))
        self._report("refused", reason)

    def clear(self) -> None:
        """Forget the command, as a new episode must."""
        self._arrived.clear()
        self._command = None

    def current(self, time_ns: int) -> VelocityCommand | None:
        """Return the command that holds at this simulated time, or None. Its age counts from here."""
        if self._arrived:
            _, self._command = self._arrived.pop()
            self._received_ns = time_ns
        elif time_ns < self._received_ns:  # A new episode has begun.
            self._command = None
        elif self._command is not None and time_ns - self._received_ns >= self.timeout_s * 1e9:
            if self._command != STOP:
                self._report("expired", f"No command has come for {self.timeout_s:g} simulated seconds.")
            self._command = None
        return self._command

    def _report(self, kind: str, reason: str) -> None:
        """Log the first fault of a kind, and then each whose count is a power of two."""
        self.faults[kind] += 1
        count = self.faults[kind]
        if count.bit_count() == 1:
            times = f" That has happened {count} times." if count > 1 else ""
            log.warning("Stopped the robot, which %s was driving. %s%s", self.source, reason, times)
