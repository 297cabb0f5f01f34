"""Checks the driving options of `tickcam run` against each other, and makes the driver that they ask for."""

from pathlib import Path

from tickcam.cli.console import warn
from tickcam.errors import InputError
from tickcam.hosting.keyboard import Keyboard
from tickcam.hosting.loop import HOW_TO_OBEY
from tickcam.hosting.waypoint_files import read_waypoints
from tickcam.hosting.waypoints import WaypointFollower


def make_driver(
    waypoints: Path | None, *, keyboard: bool, cmd_vel: bool, bridge_drives: bool, can_obey: bool
) -> WaypointFollower | Keyboard | None:
    """`bridge_drives` is whether a bridge takes commands, by the flag or by the bridge config."""
    flags = {"--waypoints": waypoints is not None, "--keyboard": keyboard, "--cmd-vel": cmd_vel}
    given = [flag for flag, is_given in flags.items() if is_given]
    if not can_obey:
        if given:
            raise InputError(f"Nothing could obey {given[0]}. {HOW_TO_OBEY}")
        if bridge_drives:  # One file may serve runs with different flags.
            warn(f"Nothing can obey the bridge config's cmd_vel. {HOW_TO_OBEY}")
    if waypoints is None:
        return Keyboard() if keyboard else None
    if keyboard or bridge_drives:
        other = given[1] if given[1:] else "the bridge config's cmd_vel"
        raise InputError(f"--waypoints commands the robot at every step, so leave out {other}.")
    return WaypointFollower(read_waypoints(waypoints))
