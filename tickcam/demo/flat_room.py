"""One room of the flat while it is furnished: what is drawn, and the boxes that collide."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tickcam.demo import furniture, shell, textures
from tickcam.demo.furniture import Rng
from tickcam.demo.lighting import Daylight, bake_lighting
from tickcam.demo.shell import WALL_YAWS_DEG, Fitting, RoomShell
from tickcam.demo.surfaces import SurfaceCells, join, panel
from tickcam.demo.textures import WALNUT, WHITE
from tickcam.geometry import transforms

HEIGHT_M = 2.6
# Between two rooms. Each room has the half on its side.
WALL_M = 0.16
DOORWAY_M = (1.2, 2.05)

_WINDOW_M = (1.8, 1.4)
_WINDOW_Z_M = 1.4
_TO_SUN = np.array([1.0, -0.8, 0.85])


class CollisionBox(NamedTuple):
    """An upright box in the world."""

    name: str
    center: np.ndarray
    half_size: np.ndarray
    yaw_deg: float

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return its least and greatest x, y and z."""
        reach = np.abs(_yaw_rotation(self.yaw_deg)) @ self.half_size
        return self.center - reach, self.center + reach

    def covers(self, xy: np.ndarray) -> np.ndarray:
        """Return a mask of the (..., 2) points that are within it, seen from above."""
        offsets = (xy - self.center[:2]) @ _yaw_rotation(self.yaw_deg)[:2, :2]
        return (np.abs(offsets) <= self.half_size[:2]).all(axis=-1)


def _yaw_rotation(yaw_deg: float) -> np.ndarray:
    return transforms.rotation_from_rpy((0, 0, yaw_deg))


class FlatRoom:
    """Positions are the world's x and y, in metres. `along` is the one of those that runs along a wall."""

    def __init__(self, name: str, low: tuple[float, float], high: tuple[float, float]) -> None:
        self.name = name
        self.low = low
        self.high = high
        self.shell = RoomShell(high[0] - low[0], high[1] - low[1], HEIGHT_M)
        self.paint: dict[str, np.ndarray] = {}
        self._center = np.array([*np.add(low, high) / 2, 0])
        self._floor: list[SurfaceCells] = []
        self._furniture: list[SurfaceCells] = []
        self._furniture_boxes: list[CollisionBox] = []
        self._fittings: dict[str, list[Fitting]] = {wall: [] for wall in WALL_YAWS_DEG}
        self._doorways: dict[str, list[float]] = {wall: [] for wall in WALL_YAWS_DEG}
        self._window = ("east", 0.0)

    def lay_floor(self, floor: SurfaceCells) -> None:
        self._floor.append(floor)

    def lay_rug(self, size: tuple[float, float], x: float, y: float, rng: Rng) -> None:
        middle = np.array([x, y, 0]) - self._center
        covered = np.array([*size, 1]) / 2 - 0.02
        self._floor = [each.without_box(middle - covered, middle + covered) for each in self._floor]
        rug = panel(*size, textures.kilim(*size, rng), 0.016)
        self._floor.append(rug.transformed(middle[0], middle[1], 0.002))

    def stand(
        self, name: str, piece: SurfaceCells, x: float, y: float, yaw_deg: float = 0, z: float = 0
    ) -> None:
        """Add a piece of furniture, which collides as the box around it."""
        low = piece.centers.min(axis=0)
        high = piece.centers.max(axis=0)
        center = _yaw_rotation(yaw_deg) @ (low + high) / 2 + (x, y, z)
        self._furniture_boxes.append(CollisionBox(name, center, (high - low) / 2, yaw_deg))
        self._furniture.append(
            piece.transformed(x - self._center[0], y - self._center[1], z, (0, 0, yaw_deg))
        )

    def stand_against(self, name: str, piece: SurfaceCells, wall: str, along: float, z: float = 0) -> None:
        out = piece.centers[:, 1].max() + 0.03
        x, y, _ = self._from_wall(wall, self._right(wall, along), -out, 0)
        self.stand(name, piece, x, y, WALL_YAWS_DEG[wall], z)

    def hang(self, piece: SurfaceCells, wall: str, along: float, z: float) -> None:
        self._fittings[wall].append((piece, self._right(wall, along), z))

    def add_window(self, wall: str, along: float, rng: Rng) -> None:
        """Add the room's one window, in a wall that faces the sun: the east or the south."""
        self.hang(shell.window(*_WINDOW_M, rng), wall, along, _WINDOW_Z_M)
        self._window = (wall, self._right(wall, along))

    def add_doorway(self, wall: str, along: float, rng: Rng) -> None:
        width, height = DOORWAY_M
        depth = WALL_M / 2
        # The frame's lower bar is sunk into the floor and removed, to leave no sill.
        frame = furniture.frame(width, height + 0.01, 0.07, depth + 0.025, WHITE)
        frame = frame.transformed(y=depth / 2 - 0.0125, z=height / 2 - 0.005)
        frame = frame.without_box((-9, -9, -9), (9, 9, 0)).without_box((-9, depth - 1e-4, -9), (9, 9, 9))
        threshold = panel(width, depth, textures.wood(WALNUT, rng), 0.02).transformed(y=depth / 2)
        self.hang(join([frame, threshold]), wall, along, 0)
        self._doorways[wall].append(self._right(wall, along))

    def lit_cells(self, rng: Rng) -> SurfaceCells:
        """Return all that is drawn, in the world, with the daylight baked into its colours."""
        furnishings = join(self._furniture)
        cells = join([furnishings, *self._floor, self.shell.walls(self._fittings, self.paint)])
        # The lighting takes the window to be in the +x wall.
        wall, right = self._window
        turn_deg = WALL_YAWS_DEG["east"] - WALL_YAWS_DEG[wall]
        daylight = Daylight(
            room_size=(2 * self.shell.distance_m(wall), self.shell.span_m(wall), HEIGHT_M),
            window_center=(-right, _WINDOW_Z_M),
            window_size=_WINDOW_M,
            to_sun=tuple(_yaw_rotation(turn_deg) @ _TO_SUN),
        )
        turned = cells.transformed(rpy_deg=(0, 0, turn_deg))
        colors = bake_lighting(turned, len(furnishings.centers), daylight, rng)
        return cells._replace(colors=colors).transformed(*self._center)

    def collision_boxes(self) -> list[CollisionBox]:
        boxes = list(self._furniture_boxes)
        for wall, doorways in self._doorways.items():
            end = self.shell.span_m(wall) / 2 + WALL_M / 2
            jambs = [right + side * DOORWAY_M[0] / 2 for right in sorted(doorways) for side in (-1, 1)]
            for n, (start, stop) in enumerate(pairwise([-end, *jambs, end])):
                bottom = DOORWAY_M[1] if n % 2 else 0  # Every second stretch is over a doorway.
                center = self._from_wall(wall, (start + stop) / 2, WALL_M / 4, (bottom + HEIGHT_M) / 2)
                half_size = np.array([stop - start, WALL_M / 2, HEIGHT_M - bottom]) / 2
                name = f"{self.name.replace(' ', '_')}_{wall}_wall_{n}"
                boxes.append(CollisionBox(name, center, half_size, WALL_YAWS_DEG[wall]))
        return boxes

    def _right(self, wall: str, along: float) -> float:
        """Return how far right of a wall's middle a point is, as seen by someone facing that wall."""
        rightwards = _yaw_rotation(WALL_YAWS_DEG[wall])[:, 0]
        return float(rightwards @ ((along, along, 0) - self._center))

    def _from_wall(self, wall: str, right: float, behind: float, z: float) -> np.ndarray:
        offset = (right, self.shell.distance_m(wall) + behind, z)
        return self._center + _yaw_rotation(WALL_YAWS_DEG[wall]) @ offset
