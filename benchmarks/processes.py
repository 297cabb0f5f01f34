"""The memory of processes, as Linux counts it."""

from pathlib import Path
from typing import NamedTuple

import psutil


class Memory(NamedTuple):
    resident_bytes: int
    peak_bytes: int


def memory_of(process_id: int) -> Memory:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process_id}/status").read_text().splitlines())
    return Memory(*(1024 * int(status[field].split()[0]) for field in ("VmRSS", "VmHWM")))


def forget_peak(process_id: int) -> None:
    Path(f"/proc/{process_id}/clear_refs").write_text("5")


def only_child() -> int:
    (child,) = psutil.Process().children()
    return child.pid
