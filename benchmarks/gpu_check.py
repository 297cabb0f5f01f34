"""`make gpu-check`: conformance and speed on this machine's GPU, as one table, within eight minutes.

Each part runs in a process of its own, under a limit, and all under one deadline. What a part has compiled
or prepared is kept, so a second run gets further. Exits with 1 if anything is missed.
"""

import contextlib
import dataclasses
import os
import pkgutil
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks import generated_data, workloads
from benchmarks.gpu import Setup
from benchmarks.measure import TABLE_HEADER, Row, duration
from tickcam.errors import BackendError
from tickcam.render.startup.child import run_in_child
from tickcam.render.startup.progress import StartupStep, reporting_to

TOTAL_S = 465.0  # Eight minutes, less the time to start and to end.


class Part(NamedTuple):
    name: str
    function: str  # It takes a `Setup`, and yields rows.
    limit_s: float


BUILD = Part("build", "benchmarks.gpu:build_rows", TOTAL_S)
# These need no gsplat and have no target of time, so they run during its build.
MEANWHILE = (
    Part("warm-up", "benchmarks.gpu:warm_up_rows", 240),
    Part("opengl", "benchmarks.conformance:mesh_rows", 240),
    Part("kernels", "benchmarks.precompile:rows", 240),
)
# In order of importance. The limits allow for compiling kernels, so together they are more than there is.
PARTS = (
    Part("conformance", "benchmarks.conformance:pipeline_rows", 150),
    Part("watched", "benchmarks.gpu:watched_rows", 90),
    Part("environments", "benchmarks.gpu:environments_rows", 90),
    Part("preset", "benchmarks.gpu:preset_rows", 75),
    Part("many", "benchmarks.gpu:many_rows", 45),
    Part("bare-gsplat", "benchmarks.bare_gsplat:rows", 75),
    Part("auto", "benchmarks.conformance:auto_rows", 120),
    Part("flat", "benchmarks.gpu:flat_rows", 240),
)


class _OutOfTimeError(Exception):
    pass


def collect_rows(function: str, setup: dict[str, Any]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(row) for row in pkgutil.resolve_name(function)(Setup(**setup))]


def run_part(
    part: Part, setup: Setup, deadline: float, is_abandoned: threading.Event | None = None
) -> list[Row]:
    """A part that fails, or that passes its limit or the deadline, gives one row that says so."""
    start = time.monotonic()
    limit_s = min(part.limit_s, deadline - start)

    def check_time(_: StartupStep) -> None:
        if time.monotonic() - start > limit_s or (is_abandoned and is_abandoned.is_set()):
            raise _OutOfTimeError

    try:
        check_time(StartupStep(part.name))
        with reporting_to(check_time):
            arguments = (f"{__spec__.name}:collect_rows", part.function, dataclasses.asdict(setup))
            rows = run_in_child(*arguments, silence_s=TOTAL_S, first_step=StartupStep(part.name))
        return [Row(**row) for row in rows]
    except _OutOfTimeError:
        reason = f"Not done in {max(limit_s, 0):.0f} s. Run it again: what it compiled and prepared is kept."
    except BackendError as error:
        reason = str(error)
    return [Row(f"The part `{part.name}`", "no result", result=reason, met=False)]


def _first_rows(setup: Setup, deadline: float) -> Generator[Row, None, bool]:
    """Build gsplat, and run the other parts that can meanwhile. Return whether it is built."""
    is_abandoned = threading.Event()
    with ThreadPoolExecutor(len(MEANWHILE)) as threads:
        others = [threads.submit(run_part, part, setup, deadline, is_abandoned) for part in MEANWHILE]
        try:
            (build_row,) = run_part(BUILD, setup, deadline)
            yield build_row
            if build_row.met is False:
                return False
            for other in others:
                yield from other.result()
        finally:
            is_abandoned.set()
    return True


@contextlib.contextmanager
def _data() -> Iterator[Row]:
    """Point TICKCAM_DATA at generated stand-ins, unless it holds the Go2 and the kitchen. Say which."""
    given = os.environ.get("TICKCAM_DATA")
    if given and all(Path(given, each.path).exists() for each in (workloads.GO2, workloads.WATCHED)):
        yield Row("Data", "the real Go2 and kitchen")
        return
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, TICKCAM_DATA=folder):
        generated_data.write_stand_ins(Path(folder))
        advice = "They are lighter. Set TICKCAM_DATA for the real ones: see docs/performance.md."
        yield Row("Data", "GENERATED stand-ins for the Go2 and the kitchen", result=advice)


def rows(setup: Setup, parts: Sequence[Part] = PARTS) -> Iterator[Row]:
    start = time.monotonic()
    with _data() as data_row:
        yield data_row
        if (yield from _first_rows(setup, start + TOTAL_S)):
            for part in parts:
                yield from run_part(part, setup, start + TOTAL_S)
    yield Row("In all", duration(time.monotonic() - start))


def main(names: Sequence[str]) -> int:
    """Run the parts that are named, or all."""
    known = {part.name: part for part in PARTS}
    if unknown := set(names) - set(known):
        sys.exit(f"No part is named {unknown.pop()!r}; choose from {', '.join(known)}.")
    print(TABLE_HEADER, flush=True)
    missed = False
    for row in rows(Setup(), [known[name] for name in names] or PARTS):
        print(row, flush=True)
        missed |= row.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
