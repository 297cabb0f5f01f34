"""Chooses the velocity command in force, among those of several senders."""

from tickcam.sim.kinematic.command import STOP, VelocityCommand
from tickcam.sim.kinematic.inbox import CommandInbox


class CommandMux:
    """The newest command wins. When it expires the robot stops: an older one does not come back.

    Attributes:
        held: The command of `hold`, which does not expire, or `STOP` once an inbox has replaced it.
    """

    def __init__(self) -> None:
        self.inboxes: list[CommandInbox] = []
        self.held = STOP
        self._active: CommandInbox | None = None

    def hold(self, command: VelocityCommand) -> None:
        """Replace every command so far."""
        for inbox in self.inboxes:
            inbox.clear()
        self._active = None
        self.held = command

    def current(self, time_ns: int) -> VelocityCommand:
        """Return the command at this simulated time. Of two that came since the last call, the later wins."""
        arrived = [inbox for inbox in self.inboxes if inbox.arrival is not None]
        if arrived:
            self._active = max(arrived, key=lambda inbox: inbox.arrival or 0)
            self.held = STOP
            for inbox in arrived:
                inbox.current(time_ns)
        if self._active is None:
            return self.held
        command = self._active.current(time_ns)
        return STOP if command is None else command
