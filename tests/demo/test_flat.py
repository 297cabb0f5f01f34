"""The demo's flat: its splat, collision geometry, map and places must all describe one flat."""

import mujoco
import numpy as np
import pytest
import yaml
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from typer.testing import CliRunner

import tickcam
from tickcam.cli.main import app
from tickcam.demo import rover
from tickcam.demo.flat import write_flat

PLACES = {"living room", "bedroom", "kitchen", "bed", "couch", "television"}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat") / "new folder"
    result = CliRunner().invoke(app, ["scene", "demo", "--out", str(folder)])
    assert result.exit_code == 0 and "television" in result.output, result.output
    return tickcam.ScenePackage.load(folder)


@pytest.fixture(scope="module")
def means(package):
    return tickcam.load_splats(package.splats[0].path).means


class Nav2Map:
    def __init__(self, path):
        keys = yaml.safe_load(path.read_text())
        self.gray = np.asarray(Image.open(path.with_name(keys["image"])))[::-1].T
        self.origin = keys["origin"][:2]
        self.cell_m = keys["resolution"]
        self.centers = self.origin + self.cell_m * (np.moveaxis(np.indices(self.gray.shape), 0, -1) + 0.5)

    def cell(self, point):
        return tuple(((np.array(point[:2]) - self.origin) // self.cell_m).astype(int))


def test_every_place_is_reached_from_the_spawn_by_passages_over_a_metre_wide(package):
    grid = Nav2Map(package.map)
    regions, _ = ndimage.label(ndimage.distance_transform_edt(grid.gray == 254) * grid.cell_m > 0.55)
    start = regions[grid.cell(package.spawn.pos)]
    assert start and package.places.keys() == PLACES
    for name, place in package.places.items():
        assert regions[grid.cell(place.pos)] == start, name
        assert place.contains(place.pos, margin_m=0 if place.kind == "room" else 0.75), name
    assert package.places["bedroom"].contains([package.places["bed"].min, package.places["bed"].max]).all()


def test_the_map_is_what_mujoco_hits(package):
    grid = Nav2Map(package.map)
    model = mujoco.MjModel.from_xml_path(str(package.collision))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    known = grid.gray != 205
    # From under the floor, looking up past it.
    model.geom("floor").group = 0
    groups = np.array([0, 0, 0, 1, 0, 0], np.uint8)
    heights = [
        mujoco.mj_ray(model, data, (x, y, -1), (0, 0, 1), groups, 1, -1, None) - 1
        for x, y in grid.centers[known]
    ]
    np.testing.assert_array_equal(grid.gray[known] == 0, np.abs(heights) < 1.9)
    assert not ndimage.binary_dilation(grid.gray == 254)[~known].any()


def test_what_is_drawn_at_a_robots_height_is_what_collides(package, means):
    grid = Nav2Map(package.map)
    drawn = means[(means[:, 2] > 0.02) & (means[:, 2] < 1.5), :2]
    occupied = grid.centers[grid.gray == 0]
    # The curtains hang 0.17 m before their wall, and do not collide.
    assert KDTree(occupied).query(drawn[::7])[0].max() < 0.23
    edge = (grid.gray == 0) & ndimage.binary_dilation(grid.gray == 254)
    assert np.quantile(KDTree(drawn).query(grid.centers[edge])[0], 0.95) < 0.1
    floor = KDTree(means[np.abs(means[:, 2]) < 0.005, :2])
    assert floor.query(grid.centers[grid.gray == 254])[0].max() < 0.04


def test_the_rover_tours_every_room_and_touches_only_the_floor(package, means):
    model, data = rover.load_in(package)
    tour = rover.FlatTour()
    path = []
    chase_path = []
    touched = set()
    while data.time < 55:
        tour.drive(data)
        mujoco.mj_step(model, data, 5)
        path.append(data.qpos[:2].copy())
        base = data.body("base")
        chase_path.append(base.xpos + base.xmat.reshape(3, 3) @ rover.FLAT_RIG.cameras["chase"].pos)
        touched.update(data.contact.geom.ravel().tolist())
    assert {model.geom(n).name for n in touched if model.geom_bodyid[n] == 0} == {"scene/floor"}
    assert all(
        place.contains(path, margin_m=1.6 * (place.kind != "room")).any() for place in package.places.values()
    )
    assert np.linalg.norm(path[len(path) // 2 :], axis=1).min() < 0.2
    assert KDTree(means[np.abs(means[:, 2] - 0.65) < 0.2]).query(chase_path[::10])[0].min() > 0.1


def test_a_folder_that_holds_anything_is_left_as_it_is(tmp_path):
    (tmp_path / "map.yaml").write_text("mine")
    for target in (tmp_path, tmp_path / "map.yaml"):
        with pytest.raises(tickcam.TickcamError, match="nothing is overwritten"):
            write_flat(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
