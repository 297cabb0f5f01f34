"""What a package offers a navigation stack: the ground's height, named places and a Nav2 map."""

import json

import cv2
import mujoco
import numpy as np
import pytest
import yaml

from tests.support.packages import SAMPLE, copy_sample, dimos_package, edit_meta
from tickcam import ScenePackage, TickcamError
from tickcam.scene.package.nav2_map import FREE, OCCUPIED, UNKNOWN, write_nav2_map


def box(x, y, z, more=""):
    low, high = np.transpose([x, y, z])
    pos, size = (" ".join(map(str, each)) for each in ((low + high) / 2, (high - low) / 2))
    return f'<geom type="box" pos="{pos}" size="{size}" {more}/>'


def package_of(folder, geoms, assets="", **keywords):
    (folder / "c.xml").write_text(f"<mujoco><asset>{assets}</asset><worldbody>{geoms}</worldbody></mujoco>")
    return ScenePackage.write(folder, collision="c.xml", **keywords)


HOUSE = "".join(
    [
        box((0, 10), (0, 4), (-3.2, -3)),  # The cellar's floor.
        box((0, 8), (0, 4), (-0.2, 0)),
        box((0, 10), (0, 4), (2.6, 2.8)),
        box((1, 2), (1, 2), (0.7, 0.75)),  # A table.
        box((3, 4), (1, 2), (0.2, 0.5), 'rgba="1 1 1 0"'),  # A bed on legs.
        box((5, 6), (0, 1), (0, 0.17)),
        box((6, 7), (0, 1), (0, 0.34)),
        box((8, 9), (0, 1), (-3, -0.17)),
        box((9, 10), (0, 1), (-3, -2.9)),
        box((0, 1), (3, 4), (0, 2), 'name="unscanned_0"'),
        box((2, 3), (3, 4), (0, 0.3), 'contype="0" conaffinity="0"'),
        f"<body><freejoint/>{box((4, 5), (3, 4), (0, 0.3))}</body>",
    ]
)


@pytest.mark.parametrize(
    ("where", "keywords", "expected"),
    [
        pytest.param((0.5, 0.5), {}, 0, id="between a cellar and a ceiling"),
        pytest.param((1.5, 1.5), {}, 0, id="under a table"),
        pytest.param((1.5, 1.5, 0.9), {}, 0.75, id="over a table"),
        pytest.param((1.5, 1.5), {"headroom_m": 1.3}, 0.75, id="too tall for under a table"),
        pytest.param((3.5, 1.5), {}, 0.5, id="a bed"),
        pytest.param((5.5, 0.5), {}, 0.17, id="a step up"),
        pytest.param((6, 0.5), {}, 0.34, id="the seam of two steps"),
        pytest.param((8.5, 0.5), {}, -0.17, id="a step down"),
        pytest.param((9.5, 0.5), {}, -2.9, id="the last step down"),
        pytest.param((0.5, 0.5, 2.8), {}, 2.8, id="upstairs"),
        pytest.param((0.5, 0.5, -1), {}, -3, id="the cellar"),
        pytest.param((2.5, 3.5), {}, 0, id="a geom that does not collide"),
        pytest.param((4.5, 3.5), {}, 0, id="a free body"),
        pytest.param((0.5, 3.5), {}, np.nan, id="unscanned"),
        pytest.param((-1, 0.5), {}, np.nan, id="outside"),
        pytest.param((np.nan, 0.5), {}, np.nan, id="nan"),
    ],
)
def test_the_ground_is_where_a_robot_would_stand(tmp_path, where, keywords, expected):
    height = package_of(tmp_path, HOUSE).height_at(*where, **keywords)
    assert type(height) is float and height == pytest.approx(expected, abs=1e-9, nan_ok=True)


def test_the_default_storey_is_the_spawns(tmp_path):
    assert package_of(tmp_path, HOUSE, spawn={"pos": (1, 1, 2.8)}).height_at(3, 3) == pytest.approx(2.8)


def test_a_plane_is_endless_unless_a_map_says_where_the_scan_ends(tmp_path):
    plane = '<geom type="plane" size="1 1 1" pos="0 0 0.1"/>'
    assert package_of(tmp_path, plane).height_at(50, 0) == pytest.approx(0.1)
    is_known = np.pad(write_map(tmp_path) != UNKNOWN, 1)
    along = 0.25 * (np.arange(-1, 8) + 0.5)
    across = 0.25 * (np.arange(-1, 6)[:, None] + 0.5)
    heights = package_of(tmp_path, plane, map="map.yaml").height_at(along - 1.5, across + 2)
    np.testing.assert_allclose(heights, np.where(is_known, 0.1, np.nan))
    path = tmp_path / "map.yaml"
    path.write_text(path.read_text().replace("0.0]", f"{np.pi / 2}]"))
    np.testing.assert_allclose(ScenePackage.write(tmp_path).height_at(-1.5 - across, along + 2), heights)


def test_heights_are_those_of_mj_ray_on_every_shape(tmp_path):
    rng = np.random.default_rng(0)
    heights = " ".join(map(str, rng.random(30)))
    assets = (
        f'<hfield name="h" nrow="5" ncol="6" size="1 1 0.3 0.1" elevation="{heights}"/>'
        '<mesh name="m" vertex="0 0 0  .6 0 0  0 .7 0  0 0 .4  .5 .5 .3"/>'
    )
    shapes = [
        f'type="{each}" size=".3 .2 .15"' for each in ("box", "sphere", "capsule", "cylinder", "ellipsoid")
    ]
    geoms = '<geom type="plane" size="0 0 1" euler="2 1 0"/><geom type="hfield" hfield="h" pos="0 -1.2 0"/>'
    for n, shape in enumerate([*shapes, 'type="mesh" mesh="m"']):
        geoms += f'<body pos="{0.6 * n - 1.6} 0.6 0.05" euler="20 30 {40 * n}"><geom {shape}/></body>'
    package = package_of(tmp_path, geoms, assets)
    model = mujoco.MjModel.from_xml_path(str(package.collision))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    xs, ys = rng.uniform(-2, 2, (2, 50))
    met = np.zeros((50, 50, 1), np.int32)
    expected = [
        [
            5 - mujoco.mj_ray(model, data, (x, y, 5), (0, 0, -1), None, 1, -1, met[i, j])
            for j, x in enumerate(xs)
        ]
        for i, y in enumerate(ys)
    ]
    assert set(met.flat) == set(range(model.ngeom))
    np.testing.assert_allclose(package.height_at(xs, ys[:, None], 5), expected, atol=1e-5)
    assert package.height_at([], []).shape == (0,)


def test_released_and_dimos_packages_have_a_ground_and_no_map_or_places(tmp_path):
    for package in map(ScenePackage.load, (SAMPLE, dimos_package(tmp_path))):
        assert (package.height_at(0, 0), package.map, package.places) == (0, None, {})


def test_height_at_refuses_what_it_cannot_answer(tmp_path):
    with pytest.raises(TickcamError, match="no fixed collision geometry"):
        ScenePackage.write(tmp_path).height_at(0, 0)
    package = ScenePackage.load(SAMPLE)
    for where in (("1", 0), (None, 0), ([1, 2], [1, 2, 3])):
        with pytest.raises(TickcamError, match="takes numbers"):
            package.height_at(*where)
    with pytest.raises(TickcamError, match="headroom_m"):
        package.height_at(0, 0, headroom_m=0)


def test_places_are_stored_kept_and_edited_without_new_hashes(tmp_path):
    folder = copy_sample(tmp_path)
    places = {
        "Küche": {"min": np.zeros(3), "max": (2, 4, 1), "kind": "room"},
        "hall": {"min": (5, 5), "max": (6, 7)},
    }
    written = ScenePackage.write(folder, places=places)
    assert (
        ScenePackage.write(folder).places
        == written.places
        == ScenePackage.write(folder, places=written.places).places
    )
    kitchen, hall = written.places.values()
    assert (kitchen.min, kitchen.max, kitchen.pos, kitchen.kind) == (
        (0, 0, 0),
        (2, 4, 1),
        (1, 2, 0.5),
        "room",
    )
    assert kitchen.contains([(1, 1, 0.5), (1, 1, 2), (3, 1, 0.5)]).tolist() == [True, False, False]
    assert kitchen.contains((1, 1)) and hall.contains((5.5, 6, 99)) and hall.contains((4.9, 6), margin_m=0.2)
    meta = written.path
    meta.write_text(meta.read_text().replace('"hall"', '"porch"'))
    assert ScenePackage.load(folder).places["porch"] == hall
    assert set(json.loads(meta.read_text())["alignment"]) == {
        "scale",
        "translation",
        "rotation_zyx_deg",
        "y_up",
    }


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ([{"name": "bed"}], "by name"),
        ({" ": {"min": [0, 0], "max": [1, 1]}}, "blank name"),
        ({"bed": [0, 0, 1, 1]}, "'bed'.*Expected `object`"),
        ({"bed": {"min": [0, 0]}}, "'bed'.*`max`"),
        ({"bed": {"min": [0, 0], "max": [1, 1], "poss": [0, 0]}}, "'bed'.*`poss`"),
        ({"bed": {"min": [0, 2], "max": [1, 1]}}, "'bed'.*min y of 2 is above its max of 1"),
        ({"bed": {"min": [0, 0], "max": [1, 1, 1]}}, "'bed'.*max must be 2 numbers"),
        ({"bed": {"min": [0, 5, 0, 5], "max": [1, 5, 1, 5]}}, "'bed'.*min must be"),
        ({"bed": {"min": ["0,5", 0], "max": [1, 1]}}, "'bed'.*got `str`"),
        ({"bed": {"min": [float("nan"), 0], "max": [1, 1]}}, "'bed'.*finite"),
    ],
)
def test_a_badly_edited_place_is_named(tmp_path, places, cause):
    folder = copy_sample(tmp_path)
    edit_meta(folder, places=places)
    with pytest.raises(TickcamError, match=f"scene.meta.json.*{cause}"):
        ScenePackage.load(folder)


def write_map(folder):
    cells = np.random.default_rng(0).choice([FREE, OCCUPIED, UNKNOWN], (5, 7))
    write_nav2_map(folder / "map.yaml", cells, resolution_m=np.float32(0.25), origin_xy=np.array([-1.5, 2]))
    return cells


def test_the_map_reads_back_by_the_map_servers_rules(tmp_path):
    cells = write_map(tmp_path)
    path = ScenePackage.write(tmp_path, map="map.yaml").map
    keys = yaml.safe_load(path.read_text())
    assert (keys["resolution"], keys["origin"], keys["negate"]) == (0.25, [-1.5, 2, 0], 0)
    occupancy = 1 - cv2.imread(str(path.parent / keys["image"]), cv2.IMREAD_UNCHANGED) / 255
    read = np.select([occupancy > keys["occupied_thresh"], occupancy < keys["free_thresh"]], [100, 0], -1)
    np.testing.assert_array_equal(read[::-1], cells)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("map.pgm", "gone.pgm", "gone.pgm is missing"),
        ("map.pgm", "../map.pgm", "outside"),
        ("origin", "o", "`origin`"),
    ],
)
def test_a_map_that_nav2_could_not_load_is_refused(tmp_path, old, new, cause):
    write_map(tmp_path)
    path = tmp_path / "map.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(TickcamError, match=cause):
        ScenePackage.write(tmp_path, map=path)
