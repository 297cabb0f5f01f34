"""A splat of a hall with stairs, a ramp, a sill, a hole and an open side gets ground where it is seen."""

import numpy as np
import pytest

from tests.support.built_scenes import BuiltScene
from tests.support.splat_files import plain_ply, write
from tests.support.splat_scenes import joined, plain_cloud

SPACING_M = 0.03
RISE_M = 0.17
TREAD_M = 0.3
RAMP_SLOPE = 0.14
SILL_M = 0.025
# The level floor ends at x = 3.6. From there to the end wall, there are three lanes.
LANES = {"up": (0, 1.2), "ramp": (1.2, 2.4), "down": (2.4, 3.6)}
HOLE = ((0.9, 1.8), (2.4, 3.3))


def rectangle(*spans):
    """Flat Gaussians over two spans, at one number."""
    ticks = [
        np.arange(each[0] + SPACING_M / 2, each[1], SPACING_M) if np.ndim(each) else each for each in spans
    ]
    means = np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 3)
    return plain_cloud(means, [0.02 if np.ndim(each) else 0.001 for each in spans], 0.99, (0.6, 0.5, 0.4))


def hall():
    """It has no wall at x = 0."""
    floor = rectangle((0, 3.6), (0, 3.6), 0)
    x, y, _ = floor["means"].T
    is_kept = ~((HOLE[0][0] < x) & (x < HOLE[0][1]) & (HOLE[1][0] < y) & (y < HOLE[1][1]))
    ramp = rectangle((3.6, 4.8), LANES["ramp"], 0)
    ramp["means"][:, 2] = RAMP_SLOPE * (ramp["means"][:, 0] - 3.6)
    parts = [{name: each[is_kept] for name, each in floor.items()}, ramp]
    parts += [rectangle((0, 4.8), y, (0, 2.1)) for y in (0, 3.6)] + [rectangle(4.8, (0, 3.6), (0, 2.1))]
    parts.append(rectangle((2.7, 2.91), (0, 3.6), SILL_M))
    for step in range(4):
        x = 3.6 + step * TREAD_M
        for lane, sign in (("up", 1), ("down", -1)):
            heights = sign * RISE_M * np.array([step, step + 1])
            parts.append(rectangle((x, x + TREAD_M), LANES[lane], heights[1]))
            parts.append(rectangle(x, LANES[lane], np.sort(heights)))
    return joined(*parts)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write(tmp_path_factory.mktemp("hall") / "hall.ply", plain_ply(hall()))


@pytest.fixture(scope="module")
def scene(capture):
    return BuiltScene(capture, capture.with_name("built"), "--scale", 1, "--up=+z")


@pytest.mark.parametrize("lane", LANES)
def test_stairs_and_the_ramp_are_within_two_centimetres(scene, lane):
    rng = np.random.default_rng(0)
    for step in range(4):
        for along_m, y in rng.uniform((0.06, LANES[lane][0] + 0.1), (0.24, LANES[lane][1] - 0.1), (20, 2)):
            x = 3.6 + step * TREAD_M + along_m
            true_z = {"up": RISE_M * (step + 1), "down": -RISE_M * (step + 1), "ramp": RAMP_SLOPE * (x - 3.6)}
            assert scene.top_under(x, y, 1.5) == pytest.approx(true_z[lane], abs=0.02)
        assert scene.package.height_at(*scene.in_world((x, y, 0))[:2]) == pytest.approx(
            true_z[lane], abs=0.02
        )


def test_the_sill_stands_on_a_flat_floor(scene):
    for y in np.linspace(0.2, 3.4, 12):
        heights = [scene.top_under(x, y, 1) for x in (2.4, 2.8, 3.3)]
        assert heights == pytest.approx([0, SILL_M, 0], abs=0.005)
    assert scene.map_at(2.8, 1.8) == scene.map_at(4.2, 1.8) == 0, "wheels cross the sill and climb the ramp"
    for lane in ("up", "down"):
        assert 100 in [scene.map_at(x, np.mean(LANES[lane])) for x in (3.55, 3.6, 3.65)]


def test_the_open_side_and_the_hole_are_closed_off(scene):
    for y in np.linspace(0.15, 2.1, 12):
        range_m, name = scene.ray((1, y, 0.3), (-1, 0, 0))
        assert name.startswith("unscanned_") and 0.9 < range_m < 1.25
    assert scene.pushed((1.5, 1), (-2, 1)) == pytest.approx(1.5 - 0.35, abs=0.25)
    assert scene.pushed((1.35, 1), (1.35, 3)) == pytest.approx(1.4 - 0.35, abs=0.25)
    assert scene.pushed((0.6, 1.7), (3.2, 1.7)) == pytest.approx(2.6), "the rest is open"
    assert scene.map_at(1.35, 2.85) == scene.map_at(-0.3, 1) == -1
    assert np.isnan(scene.package.height_at(*scene.in_world((1.35, 2.85, 0))[:2]))


def test_the_spawn_is_on_the_floor_and_does_not_face_the_open_side(scene):
    x, y, _ = scene.in_room((0, 0, 0))
    assert scene.map_at(x, y) == 0 and abs(scene.top_under(x, y, 1)) < 0.005
    assert scene.R_world_room[0] == pytest.approx((1, 0, 0), abs=0.01)


def test_a_limit_on_boxes_says_what_it_leaves_out_and_the_errors_show_it(scene, capture):
    assert not scene.stats["boxes_left_out"] and "warning" not in scene.result.output
    assert scene.stats["floor"]["percent_beyond"] < 1 and scene.stats["surface"]["percent_beyond"] < 1
    cut = BuiltScene(capture, capture.with_name("cut"), "--scale", 1, "--up=+z", "--boxes", 1)
    total = cut.stats["boxes_left_out"] + 1
    assert cut.model.ngeom == 2 and 10 < total < scene.model.ngeom, "it counts the coarsest fit"
    assert f"{total - 1} more were left out" in cut.result.stdout
    assert f"All of the scene takes {total}." in cut.result.stderr
    # The three lanes are a quarter of the ground, and the lowest tread is 0.68 m down.
    assert cut.stats["floor"]["percent_beyond"] > 15 and cut.stats["floor"]["worst_mm"] > 600
    assert f"Floor error   {cut.stats['floor']['percent_beyond']}% is over 20 mm off" in cut.result.stdout
    assert cut.stats["surface"]["percent_beyond"] > 30
