"""A build recovers a generated room after rotation and rescaling. Bad options leave no files behind."""

import json

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support.built_scenes import build, use_few_rays
from tests.support.splat_files import moved, plain_ply, write
from tests.support.splat_scenes import joined, plain_cloud
from tickcam import load_splats
from tickcam.authoring.builder import package, room_axes
from tickcam.authoring.builder.patches import gaussian_patches
from tickcam.scene.gaussians import Gaussians

ROOM = np.array([[-2.0, -1.5, 0], [2.0, 1.5, 2.5]])
TABLE = np.array([[0.5, -0.2, 0.71], [1.7, 0.6, 0.75]])
CHEST = np.array([[-1.9, -1.4, 0], [-1.3, -0.6, 0.5]])
LEGS = [np.array([[x, y, 0], [x + 0.06, y + 0.06, 0.71]]) for x in (0.5, 1.64) for y in (-0.2, 0.54)]
FLOATERS = [(0, 0, 1.5), (0.01, 0, 1.5), (-1, 0.7, 1.9), (30, 4, -9)]


def shell(box, spacing):
    """Return the six faces of a box as flat Gaussians."""
    faces = []
    for axis in range(3):
        counts = np.ceil((box[1] - box[0]) / spacing).astype(int)
        steps = (box[1] - box[0]) / counts
        ticks = [box[0, n] + steps[n] * (np.arange(counts[n]) + 0.5) for n in range(3)]
        ticks[axis] = box[:, axis]
        means = np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 3)
        faces.append(
            plain_cloud(
                means, np.where(np.arange(3) == axis, 1e-4, 0.6 * steps), 0.99, (0.3 + 0.2 * axis,) * 3
            )
        )
    return joined(*faces)


def room(furnished=True):
    furniture = [shell(box, 0.03) for box in (TABLE, CHEST, *LEGS)] + [plain_cloud(FLOATERS, 0.02)]
    return joined(shell(ROOM, 0.06), *furniture * furnished)


@pytest.fixture(scope="module")
def room_ply():
    return plain_ply(room())


@pytest.fixture
def few_rays(monkeypatch):
    use_few_rays(monkeypatch)


def placement(folder):
    """Return a package's scale, rotation and position, as its meta file states them."""
    (splat,) = json.loads((folder / "scene.meta.json").read_text())["splats"]
    assert splat["up"] == "+z"
    return splat["scale"], Rotation.from_quat(np.roll(splat["quat_wxyz"], -1)), np.array(splat["pos"])


@pytest.mark.parametrize(
    ("seed", "options"),
    [(0, ["--height", 0.75]), (1, ["--height", 2.5, "--of", "ceiling"]), (2, ["--length", 4])],
)
def test_a_generated_room_is_recovered(tmp_path, seed, options):
    rotation = Rotation.random(random_state=seed)
    size = (0.31, 2.9, 140)[seed]
    shift = np.array([3.0, -2, 5])
    capture = write(tmp_path / "a.ply", plain_ply(moved(room(), rotation, size, shift)))
    if "--length" in options:
        options = [
            *options,
            "--between",
            *(shift + size * rotation.apply([[-2, 1.5, 0], [2, 1.5, 0]])).ravel(),
        ]
    result = build(capture, tmp_path / "made", *options)
    assert result.exit_code == 0, result.output
    assert ": sure," in result.stdout and "4 floaters" in result.stdout and "warning" not in result.output
    folder = (tmp_path / "made").rename(tmp_path / "moved")
    assert len(load_splats(folder / "splat.ply").means) == len(room()["means"]) - len(FLOATERS)

    stated = json.loads((folder / "scene.meta.json").read_text())["stats"]["build"]
    assert max(stated[name]["median_mm"] for name in ("floor", "tops", "surface")) < 2
    scale, placed_rotation, pos = placement(folder)

    def in_world(points):
        return pos + scale * placed_rotation.apply(shift + size * rotation.apply(points))

    R_world_room = (placed_rotation * rotation).as_matrix()
    assert abs(scale * size - 1) < 1e-3
    assert R_world_room[2, 2] > 0 and np.abs(R_world_room - R_world_room.round()).max() < np.radians(0.1)
    assert abs(in_world([0, 0, 0])[2]) < 0.002

    model = mujoco.MjModel.from_xml_path(str(folder / "collision.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)

    def ray_range(start, direction):
        return mujoco.mj_ray(
            model, data, in_world(start), R_world_room @ direction, None, 1, -1, np.zeros(1, "i4")
        )

    assert model.ngeom < 40
    for x, y in np.random.default_rng(0).uniform(TABLE[0, :2] + 0.1, TABLE[1, :2] - 0.1, (20, 2)):
        assert ray_range([x, y, 1.75], [0, 0, -1]) == pytest.approx(1, abs=0.002)
        assert ray_range([x, y, 0.6], [0, 0, -1]) == pytest.approx(0.6, abs=0.002)
    assert ray_range([-1.6, -1, 1.5], [0, 0, -1]) == pytest.approx(1, abs=0.002)
    assert ray_range([0, 0.2, 0.4], [1, 0, 0]) == pytest.approx(2, abs=0.005), "under the table to the wall"
    assert ray_range([0, -1, 0.3], [-1, 0, 0]) == pytest.approx(1.3, abs=0.005)
    assert ray_range([0, 0, 1], [0, 0, 1]) == pytest.approx(1.5, abs=0.005), "past a floater to the ceiling"
    for box in (TABLE, CHEST):
        low, high = np.sort(in_world(box)[:, :2], axis=0)
        assert np.linalg.norm(np.clip(0, low, high)) > 0.8, "the spawn spot is clear"
    assert np.abs(in_world(ROOM)[:, :2]).min() > 0.8


def test_a_bare_room_is_a_guess_until_up_is_given(tmp_path, few_rays):
    capture = write(
        tmp_path / "a.ply", plain_ply(moved(room(False), Rotation.from_euler("x", 100, degrees=True), 7))
    )
    result = build(capture, tmp_path / "guessed", "--boxes", 0)
    assert "Up is a guess" in result.stderr and "units are kept" in result.stderr
    scale, _, pos = placement(tmp_path / "guessed")
    assert scale == 1 and min(abs(pos[2]), abs(pos[2] - 7 * 2.5)) < 0.01
    result = build(capture, tmp_path / "tableless", "--up=+y", "--height", 0.7)
    assert result.exit_code == 2 and "no table top" in result.stderr
    assert build(capture, tmp_path / "told", "--up=+y", "--scale", 1 / 7, "--boxes", 0).exit_code == 0
    assert placement(tmp_path / "told")[1].apply([0, 1, 0])[2] == pytest.approx(
        np.cos(np.radians(10)), abs=1e-3
    )


@pytest.mark.parametrize("seed", range(2))
def test_up_is_found_with_no_help_from_normals(seed):
    cloud = room()
    rotation = Rotation.random(random_state=10 + seed)
    cloud = moved(cloud, rotation, 1, -rotation.apply(ROOM.mean(axis=0))) | {
        "quats_wxyz": Rotation.random(len(cloud["means"]), random_state=seed).as_quat()
    }
    patches = gaussian_patches(Gaussians(**{name: np.float32(each) for name, each in cloud.items()}))
    R_manhattan_file = room_axes.manhattan_frame(patches)
    best = room_axes.rank_up_directions(patches._replace(points=patches.points @ R_manhattan_file.T))[0]
    assert (best.R_upright_manhattan @ R_manhattan_file @ rotation.as_matrix())[2, 2] > np.cos(np.radians(1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--up", "north"], "Choose from '+x'"),
        (["--height", 1, "--scale", 2], "give one"),
        (["--scale", -1], "above 0"),
        (["--height", "nan"], "above 0"),
        (["--of", "ceiling"], "needs its --height"),
        (["--length", 1], "go together"),
        (["--length", 1, "--between", 1, 2, 3, 1, 2, 3], "two different points"),
        (["--boxes", 10**6], "from 0 to"),
        (["--height", 750], "Give lengths in metres"),
    ],
)
def test_bad_options_are_refused(tmp_path, room_ply, options, cause):
    result = build(write(tmp_path / "a.ply", room_ply), tmp_path / "out", *options)
    assert result.exit_code == 2 and cause in result.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["a.ply"]


@pytest.mark.parametrize(
    ("means", "cause"),
    [
        (np.zeros((3, 3)), "too few"),
        (np.ones((900, 3)), "one point"),
        (np.random.default_rng(0).normal(size=(900, 3)), "no floor"),
    ],
)
def test_a_capture_that_is_not_a_room_is_refused_with_its_name(tmp_path, means, cause):
    result = build(write(tmp_path / "a.ply", plain_ply(plain_cloud(means, 1e-3))), tmp_path / "out")
    assert result.exit_code == 2 and cause in result.stderr and "a.ply" in result.stderr


def test_nothing_is_overwritten_or_left_half_made(tmp_path, monkeypatch, room_ply, few_rays):
    capture = write(tmp_path / "a.ply", room_ply)
    for out in (capture, tmp_path):
        assert "already exists" in build(capture, out).stderr
    assert build(capture, capture / "inside").exit_code == 2

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(package, "draw_preview", interrupt)
    assert build(capture, tmp_path / "out", "--boxes", 0).exit_code == 130
    assert list(tmp_path.iterdir()) == [capture] and capture.read_bytes() == room_ply
