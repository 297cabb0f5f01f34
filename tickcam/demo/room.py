"""Lays out a living room, lights it, and writes it as a splat file."""

from pathlib import Path

import numpy as np

from tickcam.demo import furniture, textures
from tickcam.demo.furniture import UPRIGHT, Rng
from tickcam.demo.lighting import Daylight, bake_lighting
from tickcam.demo.surfaces import (
    SurfaceCells,
    box,
    cells_from_grid,
    graded_divisions,
    grid,
    join,
    normalize,
    panel,
    rod,
)
from tickcam.demo.textures import BRASS, CREAM, INK, NAVY, OAK, OCHRE, RUST, SAGE, TEAL, WHITE, rgb
from tickcam.scene.gaussians import SH_C0

LENGTH_M, WIDTH_M, HEIGHT_M = 6.0, 5.1, 2.6

_DAYLIGHT = Daylight(
    room_size=(LENGTH_M, WIDTH_M, HEIGHT_M),
    window_center=(0.3, 1.4),
    window_size=(1.8, 1.4),
    to_sun=(1.0, 0.3, 0.72),
)
_RUG_M = (2.52, 1.64)
_BOARD_M = 0.15
# A Gaussian's standard deviation as a share of its cell. Any less, and the background shows between cells.
_SPREAD = 0.72
_THICKNESS_M = 2e-4

# For each wall: the yaw in degrees that makes a piece face into the room, and the distance from the centre.
_WALLS = {
    "north": (0, WIDTH_M / 2),
    "west": (90, LENGTH_M / 2),
    "south": (180, WIDTH_M / 2),
    "east": (270, LENGTH_M / 2),
}


def write_room(path: Path) -> None:
    rng = np.random.default_rng(0)
    furnishings = _furnish(rng)
    cells = join([furnishings, _floor(rng), _walls(rng)])
    _write_ply(path, cells, bake_lighting(cells, len(furnishings.centers), _DAYLIGHT, rng), opacity=0.99)


def _against(wall: str, piece: SurfaceCells, right: float = 0, out: float = 0, up: float = 0) -> SurfaceCells:
    """Place a piece against a wall. The offsets, in metres, are as seen by someone who faces that wall."""
    yaw_deg, distance = _WALLS[wall]
    return piece.transformed(right, distance - out, up).transformed(rpy_deg=(0, 0, yaw_deg))


def _furnish(rng: Rng) -> SurfaceCells:
    return join(
        [
            furniture.coffee_table(rng),
            _against("north", furniture.sofa(3, TEAL, [OCHRE, CREAM], rng), 0.3, 0.47),
            _against("north", furniture.floor_lamp(), -1.2, 0.35),
            _against("north", furniture.plant(1.45, WHITE, rng), 2.2, 0.55),
            _against("west", furniture.bookcase(rng), 0.1, 0.16),
            _against("west", furniture.bookcase(rng), 1.17, 0.16),
            _against("west", furniture.plant(1.1, RUST, rng), -1.2, 0.45),
            _against("south", furniture.sideboard(rng), -0.3, 0.23),
            furniture.sofa(1, OCHRE, [NAVY], rng).transformed(2.25, -1.75, rpy_deg=(0, 0, 232)),
        ]
    )


def _floor(rng: Rng) -> SurfaceCells:
    # The narrow first cell of each board is the dark joint beside it.
    ys = _BOARD_M * np.r_[0, np.linspace(0.035, 1, 12)]
    boards = []
    for y in np.arange(-WIDTH_M / 2, WIDTH_M / 2 - 0.01, _BOARD_M):
        joints = np.arange(rng.uniform(0.2, 1.4) - LENGTH_M / 2, LENGTH_M / 2 - 0.2, 1.5)
        ends = np.r_[-LENGTH_M / 2, joints, LENGTH_M / 2]
        for middle, length in zip((ends[1:] + ends[:-1]) / 2, np.diff(ends), strict=True):
            board = cells_from_grid(
                grid(graded_divisions(length, 0.05), ys), textures.wood(OAK * rng.uniform(0.88, 1.06), rng)
            )
            in_joint = (board.centers[:, 1] < ys[1]) | (board.centers[:, 0] < 0.008 - length / 2)
            boards.append(
                board._replace(colors=board.colors * (1 - 0.45 * in_joint[:, None])).transformed(middle, y)
            )
    covered = np.array([*_RUG_M, 1]) / 2 - 0.02
    rug = panel(*_RUG_M, textures.kilim(*_RUG_M, rng), 0.0115).transformed(z=0.002)
    return join([join(boards).without_box(-covered, covered), rug])


def _window(rng: Rng) -> SurfaceCells:
    width, height = _DAYLIGHT.window_size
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


def _door() -> SurfaceCells:
    moldings = (furniture.frame(0.52, 0.68, 0.02, 0.02, WHITE * 0.9).transformed(z=z) for z in (-0.45, 0.45))
    leaf = panel(0.84, 2.0, WHITE, 0.03).transformed(rpy_deg=UPRIGHT)
    handle = box((0.13, 0.02, 0.022), BRASS).transformed(-0.32, -0.05)
    return join([leaf, *moldings, handle, furniture.frame(0.84, 2.0, 0.07, 0.06, WHITE)])


def _walls(rng: Rng) -> SurfaceCells:
    dusk = textures.hills((0xF6D9A8, 0xE58E62), (0xC9785E, 0x96566A, 0x554566, 0x2E3550), 0.6, rng)
    coast = textures.hills((0xF1E9D6, 0xBFD8D8), (0x8FB5B5, 0x4F8C94, 0x2F6478, 0xD8BE98), 0.6, rng)
    window_y, window_z = _DAYLIGHT.window_center
    # Each is a piece, how far right of the wall's middle it hangs, and how high.
    fittings = {
        "north": [
            (furniture.picture(1.0, 0.7, dusk), -0.05, 1.5),
            (furniture.picture(0.55, 0.7, textures.arcs(0.15, rng)), 0.9, 1.5),
        ],
        "west": [],
        "south": [(furniture.picture(1.1, 0.7, coast), -0.3, 1.5), (_door(), 1.8, 1.0)],
        "east": [(_window(rng), -window_y, window_z)],
    }
    parts = [panel(LENGTH_M, WIDTH_M, WHITE, 0.09).transformed(z=HEIGHT_M, rpy_deg=(180, 0, 0))]
    for wall, pieces in fittings.items():
        span = LENGTH_M if wall in ("north", "south") else WIDTH_M
        plaster = panel(span, HEIGHT_M - 0.1, SAGE if wall == "north" else rgb(0xEDE4D6), 0.05)
        skirting = panel(span, 0.1, WHITE, 0.04).transformed(y=-0.012, z=0.05, rpy_deg=UPRIGHT)
        surface = join([plaster.transformed(z=HEIGHT_M / 2 + 0.05, rpy_deg=UPRIGHT), skirting])
        for piece, right, up in pieces:
            placed = piece.transformed(right, z=up)
            flush = placed.centers[placed.centers[:, 1] > -0.04]
            inset = np.array([0.02, -1, 0.02])
            surface = surface.without_box(flush.min(axis=0) + inset, flush.max(axis=0) - inset)
            parts.append(_against(wall, placed))
        parts.append(_against(wall, surface))
    return join(parts)


def _quats_wxyz(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the rotations that take the x and z axes to these (N, 3) orthonormal vectors, via ZYZ angles."""
    yaw = np.arctan2(z[:, 1], z[:, 0])
    tilt = np.arccos(np.clip(z[:, 2], -1, 1))
    tilted_y = np.column_stack([-np.sin(yaw), np.cos(yaw), np.zeros_like(yaw)])
    spin = np.arctan2((x * tilted_y).sum(axis=1), (x * np.cross(tilted_y, z)).sum(axis=1))
    cosine = np.cos(tilt / 2)
    sine = np.sin(tilt / 2)
    half_sum = (yaw + spin) / 2
    half_difference = (spin - yaw) / 2
    return np.column_stack(
        [
            cosine * np.cos(half_sum),
            sine * np.sin(half_difference),
            sine * np.cos(half_difference),
            cosine * np.sin(half_sum),
        ]
    )


def _write_ply(path: Path, cells: SurfaceCells, colors: np.ndarray, opacity: float) -> None:
    count = len(colors)
    sizes = [_SPREAD * np.linalg.norm(edge, axis=1) for edge in (cells.edge_u, cells.edge_v)]
    log_scales = np.log(np.column_stack([*sizes, np.full(count, _THICKNESS_M)]))
    logits = np.broadcast_to(np.log(opacity / (1 - opacity)), count)
    quats = _quats_wxyz(normalize(cells.edge_u), cells.normals())
    rows = np.column_stack([cells.centers, (colors - 0.5) / SH_C0, logits, log_scales, quats])
    names = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
    header = ["ply", "format binary_little_endian 1.0", "comment Vertical Axis: z", f"element vertex {count}"]
    header += [*(f"property float {name}" for name in names.split()), "end_header\n"]
    path.write_bytes("\n".join(header).encode() + rows.astype("<f4").tobytes())
