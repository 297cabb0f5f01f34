"""Lays out a flat of three rooms, and writes it as a scene package."""

import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from tickcam import ScenePackage, Splat
from tickcam.demo import furniture, shell, textures
from tickcam.demo.flat_room import HEIGHT_M, WALL_M, CollisionBox, FlatRoom
from tickcam.demo.furniture import Rng
from tickcam.demo.splat_file import write_splat
from tickcam.demo.surfaces import join, panel
from tickcam.demo.textures import CREAM, NAVY, OAK, OCHRE, RUST, SAGE, TEAL, WHITE, rgb
from tickcam.geometry import transforms
from tickcam.scene.package.meta import Place, Spawn
from tickcam.scene.package.nav2_map import FREE, OCCUPIED, UNKNOWN, write_nav2_map
from tickcam.scene.package.staging import staged_folder
from tickcam.scene.package.writer import write_package

# The spawn is the origin. It faces +x, through the kitchen's doorway.
_WEST_M, _EAST_M = -1.1, 8.4
_SOUTH_M, _NORTH_M = -2.6, 4.9
_KITCHEN_DOORWAY_Y_M = 0.0
_BEDROOM_DOORWAY_Y_M = 2.0

# Each place's `pos`: free floor within a room, or beside a piece of furniture.
_ROOM_GOALS = {"living room": (1.5, 0.5), "bedroom": (5.2, 2.0), "kitchen": (5.8, -0.6)}
_FURNITURE_GOALS = {"bed": (6.6, 2.1), "couch": (0.45, 2.45), "television": (2.9, 3.75)}

_MAP_CELL_M = 0.05
_MAP_MARGIN_M = 0.5
_MAP_HEADROOM_M = 2.0  # What is wholly above this, as a lintel is, is no obstacle.


def write_flat(folder: str | os.PathLike[str]) -> ScenePackage:
    """Generate the demo's flat, and write it as a scene package.

    It has a splat, collision boxes, a Nav2 map, a spawn pose at the origin, and the places "living room",
    "bedroom", "kitchen", "bed", "couch" and "television". Each place's `pos` is on free floor.

    Args:
        folder: The package's folder, which must be new or empty.
    """
    with staged_folder(folder, "the flat") as staging:
        rng = np.random.default_rng(0)
        rooms = [_living_room(rng), _bedroom(rng), _kitchen(rng)]
        boxes = [box for room in rooms for box in room.collision_boxes()]
        write_splat(staging / "flat.ply", join(room.lit_cells(rng) for room in rooms))
        _write_collision(staging / "collision.xml", boxes)
        _write_map(staging / "map.yaml", boxes)
        write_package(
            staging,
            splats=[Splat("flat.ply", up="+z")],
            collision="collision.xml",
            spawn=Spawn(),
            map="map.yaml",
            places=_places(rooms, boxes),
            source="flat.ply",
        )
    return ScenePackage.load(Path(folder))


def _living_room(rng: Rng) -> FlatRoom:
    room = FlatRoom("living room", (_WEST_M, _SOUTH_M), (4.0, _NORTH_M))
    room.paint["west"] = SAGE
    room.lay_floor(shell.floorboards(room.shell.length_m, room.shell.width_m, rng))
    room.lay_rug((2.52, 1.64), 1.6, 3.65, rng)
    room.add_window("south", 1.9, rng)
    room.add_doorway("east", _KITCHEN_DOORWAY_Y_M, rng)
    room.add_doorway("east", _BEDROOM_DOORWAY_Y_M, rng)
    room.hang(shell.door(), "west", 0.2, 1.0)
    dusk = textures.hills((0xF6D9A8, 0xE58E62), (0xC9785E, 0x96566A, 0x554566, 0x2E3550), 0.6, rng)
    room.hang(furniture.picture(1.0, 0.7, dusk), "west", 3.3, 1.5)
    room.hang(furniture.picture(0.55, 0.7, textures.arcs(0.15, rng)), "north", 1.5, 1.5)
    room.stand_against("couch", furniture.sofa(3, TEAL, [OCHRE, CREAM], rng), "west", 3.25)
    room.stand_against("television", furniture.television(rng), "east", 3.8)
    room.stand_against("bookcase", furniture.bookcase(rng), "west", -1.6)
    room.stand("coffee_table", furniture.coffee_table(rng), 0.95, 3.65)
    room.stand("floor_lamp", furniture.floor_lamp(), -0.8, 4.63)
    room.stand("armchair", furniture.sofa(1, OCHRE, [NAVY], rng), 0.6, -1.7, 160)
    room.stand("plant", furniture.plant(1.3, RUST, rng), 3.45, -2.0)
    return room


def _bedroom(rng: Rng) -> FlatRoom:
    room = FlatRoom("bedroom", (4.0 + WALL_M, 1.15), (_EAST_M, _NORTH_M))
    room.paint["north"] = rgb(0xD9A58C)
    room.lay_floor(shell.floorboards(room.shell.length_m, room.shell.width_m, rng))
    room.add_window("east", 2.7, rng)
    room.add_doorway("west", _BEDROOM_DOORWAY_Y_M, rng)
    coast = textures.hills((0xF1E9D6, 0xBFD8D8), (0x8FB5B5, 0x4F8C94, 0x2F6478, 0xD8BE98), 0.6, rng)
    room.hang(furniture.picture(1.1, 0.7, coast), "north", 6.6, 1.65)
    room.stand_against("bed", furniture.bed(rng), "north", 6.6)
    room.stand_against("bedside_table_0", furniture.bedside_table(rng), "north", 5.48)
    room.stand_against("bedside_table_1", furniture.bedside_table(rng), "north", 7.72)
    room.stand_against("wardrobe", furniture.cabinet((1.5, 0.58, 2.0), 3, SAGE, 1.0), "west", 4.1)
    return room


def _kitchen(rng: Rng) -> FlatRoom:
    room = FlatRoom("kitchen", (4.0 + WALL_M, _SOUTH_M), (_EAST_M, 1.15 - WALL_M))
    tiles = textures.tiles(0.3, (WHITE, rgb(0x9FA8A6)))
    room.lay_floor(panel(room.shell.length_m, room.shell.width_m, tiles, 0.02))
    room.add_window("east", -0.45, rng)
    room.add_doorway("west", _KITCHEN_DOORWAY_Y_M, rng)
    room.hang(furniture.picture(0.55, 0.7, textures.arcs(0.15, rng)), "north", 6.2, 1.5)
    room.stand_against("fridge", furniture.cabinet((0.7, 0.64, 1.85), 1, rgb(0xC5CBD0), 1.1), "south", 4.9)
    room.stand_against("counter", furniture.kitchen_counter(rng), "south", 6.85)
    room.stand_against(
        "wall_cupboards", furniture.cabinet((3.0, 0.33, 0.7), 6, CREAM, 0.14), "south", 6.85, 1.5
    )
    room.stand("table", furniture.pedestal_table(0.45, 0.74, textures.wood(OAK, rng)), 7.6, 0.3)
    room.stand("stool_0", furniture.pedestal_table(0.17, 0.46, RUST), 6.9, 0.6)
    room.stand("stool_1", furniture.pedestal_table(0.17, 0.46, RUST), 7.7, -0.45)
    return room


def _places(rooms: Sequence[FlatRoom], boxes: Sequence[CollisionBox]) -> dict[str, Place]:
    def place(low: ArrayLike, high: ArrayLike, goal: tuple[float, float], kind: str) -> Place:
        least, greatest = np.round([low, high], 3).tolist()
        return Place(min=tuple(least), max=tuple(greatest), pos=(*goal, 0.0), kind=kind)

    places = {
        room.name: place((*room.low, 0), (*room.high, HEIGHT_M), _ROOM_GOALS[room.name], "room")
        for room in rooms
    }
    return places | {
        box.name: place(*box.bounds(), _FURNITURE_GOALS[box.name], "furniture")
        for box in boxes
        if box.name in _FURNITURE_GOALS
    }


def _write_collision(path: Path, boxes: Sequence[CollisionBox]) -> None:
    def numbers(values: ArrayLike) -> str:
        return " ".join(f"{each:z.6g}" for each in np.round(np.asarray(values), 6))

    root = ElementTree.Element("mujoco", model="flat")
    world = ElementTree.SubElement(root, "worldbody")
    ElementTree.SubElement(world, "geom", name="floor", type="plane", size="0 0 1", group="3")
    for box in boxes:
        quat_wxyz = transforms.quat_from_rotation(transforms.rotation_from_rpy((0, 0, box.yaw_deg)))
        shape = {"pos": numbers(box.center), "quat": numbers(quat_wxyz), "size": numbers(box.half_size)}
        ElementTree.SubElement(world, "geom", {"name": box.name, "type": "box", **shape, "group": "3"})
    ElementTree.indent(root)
    path.write_text(ElementTree.tostring(root, encoding="unicode") + "\n", encoding="utf-8")


def _write_map(path: Path, boxes: Sequence[CollisionBox]) -> None:
    low = np.array([_WEST_M, _SOUTH_M])
    high = np.array([_EAST_M, _NORTH_M])
    origin = low - _MAP_MARGIN_M
    counts = np.round((high - low + 2 * _MAP_MARGIN_M) / _MAP_CELL_M).astype(int)
    centers = origin + _MAP_CELL_M * (np.stack(np.meshgrid(*map(np.arange, counts)), axis=-1) + 0.5)
    cells = np.where(((centers > low) & (centers < high)).all(axis=-1), FREE, UNKNOWN)
    for box in boxes:
        if box.bounds()[0][2] < _MAP_HEADROOM_M:
            cells[box.covers(centers)] = OCCUPIED
    write_nav2_map(path, cells, resolution_m=_MAP_CELL_M, origin_xy=(origin[0], origin[1]))
