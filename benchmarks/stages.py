"""Each stage of the CPU splat back end on one thread, against the least that this machine could take.

The floor of projecting and binning is the time to copy the bytes that they read and write. That of blending
is the time of its vector multiplications alone. It also draws the bars, as `out/stages.svg`.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numba
import numpy as np

from benchmarks import workloads
from benchmarks.bare import bare_kernels
from benchmarks.measure import Row, costs, race
from tickcam.render.kernels import q15
from tickcam.render.kernels.jit import inline
from tickcam.render.splat.chunking import CHUNK
from tickcam.render.splat.cpu import backend, footprints

STAGES = {"project": "Project", "fill_lists": "Bin", "rasterize": "Sort and blend"}
MULTIPLIES_PER_BLOCK = 11
_COLORS = ("#4477aa", "#ee6677", "#228833")


@numba.njit
def _blocks_blended(fields: np.ndarray) -> int:
    """Count, the slow way, the blocks of 4x4 in which footprints in this order change some pixel."""
    transmittance = np.ones((480, 640))
    last = np.full((120, 160), -1)
    count = 0
    for n, (u, v, shear, across, down, peak) in enumerate(fields):
        reach = np.sqrt(peak - footprints.LEVEL_MIN)
        wide = reach * np.hypot(1 / across, shear / down)
        tall = reach / down
        for y in range(max(int(v - tall), 0), min(int(v + tall) + 1, 480)):
            for x in range(max(int(u - wide), 0), min(int(u + wide) + 1, 640)):
                level = peak - (across * (x - u - shear * (y - v))) ** 2 - (down * (y - v)) ** 2
                if level >= footprints.LEVEL_MIN and transmittance[y, x] > 1 / 256:
                    alpha = np.exp((level - footprints.LEVEL_OPAQUE) / footprints.LEVEL_PER_LOG)
                    transmittance[y, x] *= 1 - alpha
                    count += last[y // 4, x // 4] != n
                    last[y // 4, x // 4] = n
    return count


@inline
def _squared(chains: tuple[Any, ...]) -> tuple[Any, ...]:
    a, b, c, d = chains
    return q15.multiply(a, a), q15.multiply(b, b), q15.multiply(c, c), q15.multiply(d, d)


@numba.njit
def _multiply(values: np.ndarray, count: int) -> None:
    """Multiply so many vectors, in eight chains that are independent, so that latency does not count."""
    x = q15.load(values, 0)
    some = (x, x + 1, x + 2, x + 3)
    others = (x + 4, x + 5, x + 6, x + 7)
    for _ in range(count // 8):
        some = _squared(some)
        others = _squared(others)
    for n in range(4):
        q15.store(values, 16 * (n + 1), some[n] + others[n])


def _copying(size: int) -> Callable[[int], None]:
    """Read half of so many bytes, and write the other half."""
    source, target = np.ones((2, size // 2), np.uint8)
    return lambda _: np.copyto(target, source)


def _measure(workload: workloads.Workload) -> dict[str, tuple[float, float]]:
    """Return each stage's seconds and its floor's."""
    draw = bare_kernels(workload)
    run_tasks = backend.run_tasks
    times = defaultdict(list)
    given = {}

    def timed(kernel: Any, *args: Any, **options: Any) -> None:
        start = time.perf_counter()
        run_tasks(kernel, *args, **options)
        times[kernel.__name__].append(time.perf_counter() - start)
        given[kernel.__name__] = args

    with mock.patch.object(backend, "run_tasks", timed):
        draw(0)
        instances, chunks, _, buffer, slab = given["project"]
        slots = np.flatnonzero(np.arange(footprints.BATCH) < buffer.filled[: len(slab.partitions), None])
        blocks = _blocks_blended(buffer.fields[slots[np.argsort(buffer.depths[slots])], :6])
        read = len(chunks) * CHUNK * (64 + 6 * int(instances.table["sh_terms"][0]))
        pairs = int(given["fill_lists"][2].starts[-1])
        values = np.arange(160, dtype=np.int16)
        _, *floors_s = race(
            draw,
            _copying(read + 72 * len(slots)),
            _copying(8 * len(slots) + 4 * pairs),
            lambda _: _multiply(values, blocks * MULTIPLIES_PER_BLOCK),
            turn_s=0.25,
        )
    return {
        name: (float(np.median(times[name])), floor_s) for name, floor_s in zip(STAGES, floors_s, strict=True)
    }


def _plot(results: dict[str, dict[str, tuple[float, float]]]) -> str:
    pixels_per_s = 480 / max(sum(taken for taken, _ in stages.values()) for stages in results.values())
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for n, (label, color) in enumerate(zip(STAGES.values(), _COLORS, strict=True)):
        parts.append(f'<rect x="{110 + 90 * n}" y="10" width="12" height="12" fill="{color}"/>')
        parts.append(f'<text x="{127 + 90 * n}" y="21">{label}</text>')
    for row, (name, stages) in enumerate(results.items()):
        for which, label in enumerate((name, "its floor")):
            x = 110.0
            y = 40 + 56 * row + 22 * which
            parts.append(f'<text x="100" y="{y + 14}" text-anchor="end">{label}</text>')
            for pair, color in zip(stages.values(), _COLORS, strict=True):
                style = f'height="18" fill="{color}" opacity="{1 - which / 2}"'
                parts.append(f'<rect x="{x:.1f}" y="{y}" width="{pair[which] * pixels_per_s:.1f}" {style}/>')
                x += pair[which] * pixels_per_s
            parts.append(f'<text x="{x + 6:.0f}" y="{y + 14}">{(x - 110) / pixels_per_s * 1e3:.1f} ms</text>')
    size = f'width="670" height="{36 + 56 * len(results)}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def rows() -> Iterator[Row]:
    os.environ["TICKCAM_THREADS"] = "1"
    results = {name: _measure(workload) for name, workload in workloads.SPLATS.items()}
    Path("out").mkdir(exist_ok=True)
    Path("out/stages.svg").write_text(_plot(results))
    for name, stages in results.items():
        for stage, (taken_s, floor_s) in stages.items():
            yield costs(f"{STAGES[stage]}, on one thread: {name}", taken_s, "its floor", floor_s)
