"""Finds and kills the processes of a POSIX session. ninja gives each compiler a process group of its own."""

import contextlib
import os
import signal
import time
from pathlib import Path

# A process that is stuck in a driver outlives SIGKILL.
_KILL_S_MAX = 2.0
# Fields of /proc/PID/stat, counted from the one after the command's name.
_STATE, _SESSION, _USER_TICKS, _SYSTEM_TICKS = 0, 3, 11, 12


def cpu_ticks(session: int) -> dict[int, int]:
    """Return the CPU time of each living process of the session but this one, by its id. It needs /proc."""
    ticks = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # It has just ended.
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if int(fields[_SESSION]) == session and fields[_STATE] != b"Z":
                ticks[int(folder.name)] = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
    ticks.pop(os.getpid(), None)
    return ticks


def kill_session(session: int) -> None:
    """Kill all of the session's processes, also those that they start meanwhile, and last this one if any."""
    deadline = time.monotonic() + _KILL_S_MAX
    while (members := cpu_ticks(session)) and time.monotonic() < deadline:
        for pid in members:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
    with contextlib.suppress(OSError):  # Without /proc, only the leader's group can be found.
        os.killpg(session, signal.SIGKILL)
