"""The memory of processes, as Linux counts it."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple


class Memory(NamedTuple):
    resident_bytes: int
    peak_bytes: int


def _status(process_id: int | str) -> dict[str, str]:
    lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
    return dict(line.split(":", 1) for line in lines)


def memory_of(process_id: int) -> Memory:
    status = _status(process_id)
    return Memory(*(1024 * int(status[field].split()[0]) for field in ("VmRSS", "VmHWM")))


def forget_peak(process_id: int) -> None:
    Path(f"/proc/{process_id}/clear_refs").write_text("5")


def only_child() -> int:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # It has ended meanwhile.
            if int(_status(name)["PPid"]) == os.getpid():
                children.append(int(name))
    (child,) = children
    return child
