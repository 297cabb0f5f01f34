"""The shell of a room: its walls, ceiling and floorboards, and what is set into its walls."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tickcam.demo import furniture, textures
from tickcam.demo.furniture import UPRIGHT, Rng
from tickcam.demo.surfaces import SurfaceCells, box, cells_from_grid, graded_divisions, grid, join, panel, rod
from tickcam.demo.textures import BRASS, CREAM, INK, OAK, WHITE, rgb

# For each wall, the yaw in degrees that makes a piece against it face into the room.
WALL_YAWS_DEG = {"north": 0, "west": 90, "south": 180, "east": 270}

_BOARD_M = 0.15
_SKIRTING_M = 0.1
_PLASTER = rgb(0xEDE4D6)

# A piece set into a wall, how far right of the wall's middle it is, and how high.
Fitting = tuple[SurfaceCells, float, float]


class RoomShell(NamedTuple):
    """A room centred on the z axis, with its length along x and its floor at z = 0."""

    length_m: float
    width_m: float
    height_m: float

    def span_m(self, wall: str) -> float:
        return self.length_m if wall in ("north", "south") else self.width_m

    def distance_m(self, wall: str) -> float:
        """Return the distance from the room's centre to a wall."""
        return (self.width_m if wall in ("north", "south") else self.length_m) / 2

    def against(
        self, wall: str, piece: SurfaceCells, right: float = 0, out: float = 0, up: float = 0
    ) -> SurfaceCells:
        """Place a piece against a wall. The offsets, in metres, are as seen by someone facing that wall."""
        moved = piece.transformed(right, self.distance_m(wall) - out, up)
        return moved.transformed(rpy_deg=(0, 0, WALL_YAWS_DEG[wall]))

    def walls(
        self, fittings: Mapping[str, Sequence[Fitting]], paint: Mapping[str, np.ndarray]
    ) -> SurfaceCells:
        """Return the ceiling and the walls, which are cut away behind their fittings. Both are by wall."""
        ceiling = panel(self.length_m, self.width_m, WHITE, 0.09)
        parts = [ceiling.transformed(z=self.height_m, rpy_deg=(180, 0, 0))]
        for wall in WALL_YAWS_DEG:
            span = self.span_m(wall)
            plaster = panel(span, self.height_m - _SKIRTING_M, paint.get(wall, _PLASTER), 0.05)
            skirting = panel(span, _SKIRTING_M, WHITE, 0.04).transformed(0, -0.012, _SKIRTING_M / 2, UPRIGHT)
            surface = join(
                [plaster.transformed(0, 0, self.height_m / 2 + _SKIRTING_M / 2, UPRIGHT), skirting]
            )
            for piece, right, up in fittings.get(wall, ()):
                placed = piece.transformed(right, z=up)
                flush = placed.centers[placed.centers[:, 1] > -0.04]
                inset = np.array([0.02, -1, 0.02])
                low = flush.min(axis=0) + inset
                if low[2] < _SKIRTING_M:  # A door leaves none of the skirting.
                    low[2] = -1
                surface = surface.without_box(low, flush.max(axis=0) - inset)
                parts.append(self.against(wall, placed))
            parts.append(self.against(wall, surface))
        return join(parts)


def floorboards(length_m: float, width_m: float, rng: Rng) -> SurfaceCells:
    """Return a centred floor of boards along x. Its width must be a whole number of boards."""
    # The narrow first cell of each board is the dark joint beside it.
    ys = _BOARD_M * np.r_[0, np.linspace(0.035, 1, 12)]
    boards = []
    for y in np.arange(-width_m / 2, width_m / 2 - 0.01, _BOARD_M):
        joints = np.arange(rng.uniform(0.2, 1.4) - length_m / 2, length_m / 2 - 0.2, 1.5)
        ends = np.r_[-length_m / 2, joints, length_m / 2]
        for middle, length in zip((ends[1:] + ends[:-1]) / 2, np.diff(ends), strict=True):
            board = cells_from_grid(
                grid(graded_divisions(length, 0.05), ys), textures.wood(OAK * rng.uniform(0.88, 1.06), rng)
            )
            in_joint = (board.centers[:, 1] < ys[1]) | (board.centers[:, 0] < 0.008 - length / 2)
            boards.append(
                board._replace(colors=board.colors * (1 - 0.45 * in_joint[:, None])).transformed(middle, y)
            )
    return join(boards)


def window(width: float, height: float, rng: Rng) -> SurfaceCells:
    view = textures.hills((0xEAF3F5, 0x8CC0EE), (0xB4CBD6, 0x9DBFA2, 0x7FAE6C, 0x5E9650), height, rng)
    curtain = furniture.curtain(0.42, 2.2, CREAM).transformed(y=-0.14, z=-1.32)
    return join(
        [
            panel(width, height, view, 0.02).transformed(y=0.03, rpy_deg=UPRIGHT).emissive(),
            furniture.frame(width, height, 0.07, 0.08, WHITE),
            box((width, 0.04, 0.035), WHITE),
            box((width + 0.2, 0.16, 0.03), WHITE).transformed(y=-0.03, z=-height / 2 - 0.08),
            *(box((0.035, 0.04, height), WHITE).transformed(side * width / 6) for side in (-1, 1)),
            *(curtain.transformed(side * (width / 2 + 0.24)) for side in (-1, 1)),
            rod(0.012, width + 1, INK).transformed(-width / 2 - 0.5, -0.14, 0.9, (0, 90, 0)),
        ]
    )


def door() -> SurfaceCells:
    moldings = (furniture.frame(0.52, 0.68, 0.02, 0.02, WHITE * 0.9).transformed(z=z) for z in (-0.45, 0.45))
    leaf = panel(0.84, 2.0, WHITE, 0.03).transformed(rpy_deg=UPRIGHT)
    handle = box((0.13, 0.02, 0.022), BRASS).transformed(-0.32, -0.05)
    return join([leaf, *moldings, handle, furniture.frame(0.84, 2.0, 0.07, 0.06, WHITE)])
