"""An authored flat of two rooms gets collision geometry, a map and places, and keeps its materials."""

import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.support.built_scenes import BuiltScene, build

R_GLTF_ROOM = Rotation.from_euler("x", -90, degrees=True).as_matrix()
DOOR_Y = (0.5, 1.2)
BED = ((4.3, 1.9, 0.12), (6, 3, 0.5))
PILLAR = (1.0, 0.9, 0.4)  # x, y and radius.
TABLE_POS = np.array([2.1, 2.1, 0.72])
R_ROOM_TABLE = Rotation.from_euler("z", 30, degrees=True).as_matrix()
# A board leans on the far wall.
BOARD_POS = np.array([5.65, 0.8, 0.6])
R_ROOM_BOARD = Rotation.from_euler("y", 30, degrees=True).as_matrix()


def block(low, high):
    return trimesh.creation.box(bounds=[low, high])


def turned(mesh, R, pos):
    return trimesh.Trimesh(mesh.vertices @ R.T + pos, mesh.faces)


def flat():
    shell = block((0, 0, 0), (6, 3, 2.4))
    shell.invert()
    legs = [block((x, y, -0.72), (x + 0.05, y + 0.05, -0.04)) for x in (-0.5, 0.45) for y in (-0.35, 0.3)]
    table = trimesh.util.concatenate([block((-0.5, -0.35, -0.04), (0.5, 0.35, 0)), *legs])
    return {
        "shell": shell,
        "jamb": block((3.2, 0, 0), (3.3, DOOR_Y[0], 2.4)),
        "partition": block((3.2, DOOR_Y[1], 0), (3.3, 3, 2.4)),
        "lintel": block((3.2, DOOR_Y[0], 2.05), (3.3, DOOR_Y[1], 2.4)),
        "bed": block(*BED),
        "pillar": turned(trimesh.creation.cylinder(PILLAR[2], 2.4, 64), np.eye(3), (*PILLAR[:2], 1.2)),
        "table": turned(table, R_ROOM_TABLE, TABLE_POS),
        "board": turned(block((-0.02, -0.5, -0.68), (0.02, 0.5, 0.68)), R_ROOM_BOARD, BOARD_POS),
    }


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    parts = {name: turned(mesh, R_GLTF_ROOM, 0) for name, mesh in flat().items()}
    red = trimesh.visual.material.PBRMaterial(baseColorFactor=(255, 0, 0, 255), metallicFactor=0)
    parts["bed"].visual = trimesh.visual.TextureVisuals(material=red)
    path = tmp_path_factory.mktemp("flat") / "flat.glb"
    trimesh.Scene(parts).export(path)
    built = BuiltScene(path, path.with_name("built"), R_file_room=R_GLTF_ROOM)
    path.unlink()
    return built


def test_a_glb_needs_no_options_and_is_drawn_where_it_collides(scene):
    assert "warning" not in scene.result.output and "as its format states" in scene.result.stdout
    np.testing.assert_allclose(scene.R_world_room, scene.R_world_room.round(), atol=1e-5)
    assert not scene.stats["unscanned_boxes"], "walls close it off"
    rgb, depth_m = scene.seen_from_above(5, 2.5, 1.5)
    assert rgb[0] > 80 and rgb[1:].max() < 30
    assert depth_m == pytest.approx(1, abs=0.001) and scene.top_under(5, 2.5, 1.5) == pytest.approx(
        0.5, abs=0.001
    )


def test_round_slanted_and_turned_things_keep_their_shapes(scene):
    rng = np.random.default_rng(0)
    errors_m = []
    for angle, z in rng.uniform((0, 0.1), (2 * np.pi, 2), (200, 2)):
        outward = np.array([np.cos(angle), np.sin(angle), 0])
        errors_m.append(scene.ray((*PILLAR[:2], z) + (PILLAR[2] + 0.15) * outward, -outward)[0] - 0.15)
    assert np.quantile(np.abs(errors_m), 0.9) < 0.04 and np.abs(errors_m).max() < 0.07
    for y, z in rng.uniform((-0.4, -0.5), (0.4, 0.55), (30, 2)):
        start = BOARD_POS + R_ROOM_BOARD @ (-0.32, y, z)
        assert scene.ray(start, R_ROOM_BOARD[:, 0])[0] == pytest.approx(0.3, abs=0.01)
    for x, y in rng.uniform((-0.6, -0.45), (0.6, 0.45), (200, 2)):
        past_edge_m = max(abs(x) - 0.5, abs(y) - 0.35)
        if abs(past_edge_m) > 0.04:
            top_z = scene.top_under(*(TABLE_POS + R_ROOM_TABLE @ (x, y, 0.5)))
            assert top_z == pytest.approx(0.72 if past_edge_m < 0 else 0, abs=0.001)


def test_the_bed_stops_a_go2_and_the_doorway_and_the_table_let_it_through(scene):
    assert scene.pushed((4.8, 0.6), (4.8, 2.8)) == pytest.approx(BED[0][1] - 0.6 - 0.35, abs=0.03)
    for y in (DOOR_Y[0] + 0.2, DOOR_Y[1] - 0.2):
        assert scene.pushed((2.3, y), (4.3, y)) == pytest.approx(2)
    start, end = (TABLE_POS + R_ROOM_TABLE @ (0.1, y, 0) for y in (-1, 0.3))
    assert scene.pushed(start[:2], end[:2]) == pytest.approx(1.3)


def test_the_map_shows_what_is_free(scene):
    free = [(0.3, 2.6), (2.5, 0.4), (3.25, 0.85), (3.8, 2.6), (4.7, 1)]
    occupied = [(3.25, 2), (3.25, 0.2), (0, 2), (4.5, 0), (5, 2.5), TABLE_POS[:2], (1.3, 0.9)]
    assert [scene.map_at(*xy) for xy in free] == [0] * len(free)
    assert [scene.map_at(*xy) for xy in occupied] == [100] * len(occupied)
    assert scene.map_at(-0.35, 1.5) == scene.map_at(6.35, 3.35) == -1


def test_rooms_and_tops_are_named_by_size(scene):
    places = scene.package.places
    table = TABLE_POS + np.array([[-1], [1]]) * (np.abs(R_ROOM_TABLE) @ (0.5, 0.35, 0))
    expected = {"room_1": [(0, 0), (3.25, 3)], "room_2": [(3.25, 0), (6, 3)], "top_1": BED, "top_2": table}
    assert list(places) == list(expected)
    for name, bounds in expected.items():
        found = np.sort(scene.in_room([places[name].min, places[name].max]), axis=0)
        np.testing.assert_allclose(
            found[:, :2], np.array(bounds)[:, :2], atol=0.3 if "room" in name else 0.06
        )
    for name in ("room_1", "room_2"):
        assert scene.map_at(*scene.in_room(places[name].pos)[:2]) == 0
    assert [places[name].pos[2] for name in ("top_1", "top_2")] == pytest.approx([0.5, 0.72], abs=0.001)


def test_an_obj_takes_its_material_and_texture_along(tmp_path):
    folder = tmp_path / "source"
    (folder / "maps").mkdir(parents=True)
    Image.new("RGB", (4, 4), (0, 0, 255)).save(folder / "maps/blue.png")
    (folder / "yard.mtl").write_text("newmtl tiles\nmap_Kd maps/blue.png\n")
    (folder / "private.txt").write_text("Not part of the room.")
    corners = "".join(f"v {x} {y} 0\n" for x, y in ((0, 0), (300, 0), (300, 200), (0, 200)))
    faces = "vt 0.5 0.5\nusemtl tiles\nf 1/1 2/1 3/1\nf 1/1 3/1 4/1\n"
    (folder / "yard.obj").write_text(f"mtllib yard.mtl\n{corners}{faces}")
    scene = BuiltScene(folder / "yard.obj", tmp_path / "built", "--up=+z", "--scale", 0.01)
    shutil.rmtree(folder)
    assert not list(scene.package.folder.rglob("private.txt"))
    rgb, depth_m = scene.seen_from_above(1.5, 1, 1)
    assert rgb[2] > 80 and rgb[:2].max() < 30 and depth_m == pytest.approx(1, abs=0.001)
    ranges_m = [scene.ray((1.5, 1, 0.3), way)[0] for way in ((1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0))]
    assert ranges_m == pytest.approx([1.5, 1.5, 1, 1], abs=0.06), "it is closed off at its edges"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("line.obj", b"v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "no area"),
        ("lost.obj", b"mtllib lost.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "lost.mtl"),
        ("cut.glb", b"glTF\x02\0\0\0\xff\xff\0\0", "cut.glb"),
        ("empty.glb", b"", "empty"),
    ],
)
def test_a_bad_mesh_is_refused_with_its_name(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    result = build(tmp_path / name, tmp_path / "out")
    assert result.exit_code == 2 and cause in result.stderr and name in result.stderr
    assert [each.name for each in tmp_path.iterdir()] == [name]
