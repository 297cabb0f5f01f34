"""Scenes of two million Gaussians. Each is written as one PLY into a folder, or found there from before."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import tickcam
from benchmarks.workloads import SPLATS, Workload, data_path
from tickcam.demo import room
from tickcam.scene.formats.ply import write_ply
from tickcam.scene.gaussians import Gaussians

_ARRAYS = ("means", "quats_wxyz", "scales", "opacities", "sh")
_KITCHEN_PITCH_M = 4.5

# Each room's place along x and y. The camera stands in the first.
_ROOMS = ((0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1))
_WALL_M = 0.06
_DOOR_WIDTH_M, _DOOR_HEIGHT_M = 0.9, 2.05
_DOOR_MIDDLES_M = (-1.35, -1.9)  # Along the wall, in walls across x and across y.


def _written(path: Path, make: Callable[[], Gaussians]) -> str:
    if not path.exists():
        write_ply(path, make())
    return str(path.absolute())


def _joined(parts: Sequence[Gaussians]) -> Gaussians:
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
    return dataclasses.replace(parts[0], **arrays)


def _picked(cloud: Gaussians, rows: np.ndarray | slice) -> Gaussians:
    return dataclasses.replace(cloud, **{name: getattr(cloud, name)[rows] for name in _ARRAYS})


def _moved(cloud: Gaussians, x: float, y: float) -> Gaussians:
    return dataclasses.replace(cloud, means=cloud.means + np.float32((x, y, 0)))


def kitchens(folder: Path, count: int, *, sh_degree: int = 0, every: int = 1) -> Workload:
    """Return a row of kitchens, with the standard view of the middle one. `every` thins out the Gaussians."""
    one = SPLATS["kitchen"]

    def make() -> Gaussians:
        cloud = _picked(tickcam.load_splats(data_path(one.path)), np.s_[::every])
        shape = len(cloud.means), (sh_degree + 1) ** 2 - 1, 3
        rest = 0.03 * np.random.default_rng(0).standard_normal(shape, np.float32)
        cloud = dataclasses.replace(cloud, sh=np.concatenate([cloud.sh, rest], axis=1))
        return _joined([_moved(cloud, _KITCHEN_PITCH_M * (n - count // 2), 0) for n in range(count)])

    return dataclasses.replace(one, path=_written(folder / f"kitchens-{count}-{sh_degree}-{every}.ply", make))


def _in_doorways(means: np.ndarray, place: tuple[int, int]) -> np.ndarray:
    """Mark what of a room is in the way to each of its neighbours."""
    marked = np.zeros(len(means), bool)
    for axis, length_m in enumerate((room.LENGTH_M, room.WIDTH_M)):
        for side in (-1, 1):
            if (place[0] + side * (axis == 0), place[1] + side * (axis == 1)) in _ROOMS:
                in_wall = side * means[:, axis] > length_m / 2 - 0.2
                marked |= in_wall & (abs(means[:, 1 - axis] - _DOOR_MIDDLES_M[axis]) < _DOOR_WIDTH_M / 2)
    return marked & (means[:, 2] > 0.01) & (means[:, 2] < _DOOR_HEIGHT_M)


def flat(folder: Path) -> Workload:
    """Return seven of the demo's furnished rooms, joined by doorways, seen from one end along their depth."""

    def make() -> Gaussians:
        room.write_room(folder / "room.ply")
        cloud, rng, rooms = tickcam.load_splats(folder / "room.ply"), np.random.default_rng(0), []
        for x, y in _ROOMS:
            part = _picked(cloud, ~_in_doorways(cloud.means, (x, y)))
            # As in a capture, a surface is rough, and is opaque only because its Gaussians overlap.
            part = dataclasses.replace(
                part,
                means=part.means + 5e-4 * rng.standard_normal(part.means.shape, np.float32),
                scales=part.scales * rng.uniform(1, 1.5, part.scales.shape).astype(np.float32),
                opacities=rng.uniform(0.5, 1, len(part.means)).astype(np.float32),
            )
            rooms.append(_moved(part, x * (room.LENGTH_M + _WALL_M), y * (room.WIDTH_M + _WALL_M)))
        return _joined(rooms)

    return Workload(_written(folder / "flat.ply", make), (-2.0, -1.1, 1.3), (3, -0.1, 1.0))
