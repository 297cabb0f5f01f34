"""The ambient light that a splat gives geoms."""

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.lighting import batch_of, composite, compositor_of, model_of, posed_scene, room, wall
from tests.support.splat_scenes import joined
from tests.support.worlds import data_path, posed_model
from tickcam import Splat
from tickcam.render.backend import NO_AMBIENT
from tickcam.render.lighting.ambient import AmbientLight

BALL = '<body><geom size=".2"/></body>'
HEADLIGHT = 'ambient=".3 .3 .3" diffuse=".4 .4 .4" specular="0 0 0"'
RED = (0.7, 0.1, 0.1)
BLUE = (0.1, 0.1, 0.7)
SIZE = {"width": 41, "height": 41, "focal": 60.0}


def ball_color(posed, side=(0, -1, 0), at=(0, 0, 0), mesh="cpu"):
    """Return the colour, from 0 to 1, of the point of the ball that faces to a side."""
    layer = composite(posed, posed.view(np.add(at, 0.7 * np.array(side)), at, **SIZE), mesh)
    assert layer.objects[20, 20] == 0
    return layer.rgb[20, 20] / 255


def two_sided():
    """A room that is red towards +x and blue towards -x."""
    red = room(RED)
    blue = room(BLUE)
    is_red = red["means"][:, 0] > 0
    return joined(*({name: a[mask] for name, a in c.items()} for c, mask in ((red, is_red), (blue, ~is_red))))


@pytest.mark.parametrize("rgb", [RED, (0.04, 0.04, 0.04), (0.6, 0.6, 0.5)])
def test_a_white_ball_takes_the_color_of_its_room(rgb):
    np.testing.assert_allclose(
        ball_color(posed_scene(model_of(BALL), room(rgb))), 1.25 * np.array(rgb), atol=0.01
    )
    with_headlight = ball_color(posed_scene(model_of(BALL, HEADLIGHT), room(rgb)))
    np.testing.assert_allclose(with_headlight, (1.25 / 1.6 + 0.4) * np.array(rgb), atol=0.01)


def test_the_models_own_lights_still_shine_in_a_dark_room():
    posed = posed_scene(model_of(BALL + '<light directional="true" dir="0 1 0"/>'), room((0, 0, 0)))
    np.testing.assert_allclose(ball_color(posed), 0.6, atol=0.01)


def test_each_side_takes_the_color_that_it_faces_as_the_splat_is_placed():
    plain = posed_scene(model_of(BALL), two_sided())
    towards = ball_color(plain, (1, 0, 0))
    away = ball_color(plain, (-1, 0, 0))
    np.testing.assert_allclose([towards, away], 1.25 * np.array([RED, BLUE]), atol=0.1)
    turn = (0.5**0.5, 0, 0, 0.5**0.5)
    moved = posed_scene(
        model_of(BALL), two_sided(), pos=(30, 0, 4), quat_wxyz=turn, scale=2, tint=(0.5, 1, 1)
    )
    moved.poses[1, :3] = (30, 1, 4)
    plain.poses[1, :3] = (0.5, 0, 0)
    expected = ball_color(plain, (1, 0, 0), (0.5, 0, 0)) * (0.5, 1, 1)
    np.testing.assert_allclose(ball_color(moved, (0, 1, 0), (30, 1, 4)), expected, atol=0.006)


def curtained(grey):
    """A green room with a grey floor, as a table in front of a curtain."""
    green = room((0.15, 0.65, 0.25))
    walls = {name: array[green["means"][:, 2] > -1.5] for name, array in green.items()}
    return joined(walls, wall(2, -1.5, (grey,) * 3))


@pytest.mark.parametrize("grey", [0.3, 0.8])
@pytest.mark.parametrize("side", [(0, -1, 0), (0.6, 0, 0.8), (0.9, 0, -0.4)])
def test_a_grey_floor_shows_that_the_light_is_white_and_leaves_a_little_color_bleed(grey, side):
    posed = posed_scene(model_of(BALL, HEADLIGHT), curtained(grey))
    posed.poses[1, 2] = -1.1
    red, green, blue = ball_color(posed, side, posed.poses[1, :3])
    assert 0 <= 1 - min(red, blue) / green < 0.2  # The walls' saturation is 0.77.
    assert green > red or side[2] < 0
    assert green > 0.9 * grey


def test_a_tint_colors_the_light_that_a_grey_floor_shows():
    plain, tinted = (
        posed_scene(model_of(BALL), curtained(0.5), tint=tint) for tint in ((1, 1, 1), (1, 1, 0.5))
    )
    np.testing.assert_allclose(ball_color(tinted), ball_color(plain) * (1, 1, 0.5), atol=0.02)


def test_a_window_brightens_the_side_that_faces_it_and_leaves_a_dark_room_dark():
    posed = posed_scene(model_of(BALL), joined(room((0.1,) * 3), wall(0, 1.3, (0.9,) * 3, half_m=0.6)))
    towards, away = (ball_color(posed, (x, 0, 0)) for x in (1, -1))
    assert (towards > 2 * away).all()
    assert (away < 0.2).all()


@pytest.mark.parametrize("gain", [0, 0.5, 2])
def test_the_gain_scales_the_rooms_light_and_neither_the_lamps_nor_the_splat(gain):
    lamp = '<light directional="true" dir="0 1 0" diffuse=".2 .2 .2"/>'
    rgb = np.array([0.3, 0.1, 0.2])
    posed = posed_scene(model_of(BALL + lamp, HEADLIGHT), room(rgb))
    view = posed.view((0, -1, 0), (0, 0, 0), **SIZE)
    before = composite(posed, view)
    posed.world = replace(posed.world, ambient_gain=gain)
    np.testing.assert_allclose(ball_color(posed), 0.2 + gain * (1.25 / 1.6 + 0.4) * rgb, atol=0.01)
    np.testing.assert_array_equal(composite(posed, view).rgb[:4], before.rgb[:4])


def test_a_wall_hides_the_room_behind_it():
    red = room(RED)
    blue = room(BLUE)
    blue["means"] = blue["means"] + (3.4, 0, 0)
    np.testing.assert_allclose(
        ball_color(posed_scene(model_of(BALL), joined(red, blue))), 1.25 * np.array(RED), atol=0.03
    )


def test_the_light_changes_smoothly_and_far_from_the_splat_is_the_models():
    posed = posed_scene(model_of(BALL), two_sided())
    compositor = compositor_of(posed)
    views = []
    for x in np.arange(-1, 3.5, 0.01):
        posed.poses[1, 0] = x
        views.append(posed.view((0, -1, 0), (0, 0, 0)))
    rows = compositor.ambient.for_batch(batch_of(posed, views))[:, 0]
    assert rows[0][2, 3] > 2 * rows[0][0, 3]
    assert rows[200][0, 3] > 2 * rows[200][2, 3]
    assert np.abs(np.diff(rows, axis=0)).max() < 0.05
    np.testing.assert_allclose(ball_color(posed, at=posed.poses[1, :3]), 0.2, atol=0.003)


def test_each_of_many_geoms_in_a_batch_is_lit_as_it_is_alone():
    balls = "".join(f'<geom size=".01" pos="{x} 0 0"/>' for x in np.linspace(-1, 1, 70))
    posed = posed_scene(model_of(f"<body>{balls}</body>"), two_sided())
    views = [posed.view((0, -1, 0), (0, 0, 0), color=False)]
    views.append(posed.view((1, 0, 1), (0, 0, 0), T_world_entities=views[0].T_world_entities))
    views.append(posed.view((0, 1, 0), (0, 0, 0), T_world_entities=views[0].T_world_entities))
    posed.poses[1, 0] = 0.3
    views.append(posed.view((0, 1, 0), (0, 0, 0)))
    ambient = AmbientLight(posed.world, posed.assets).for_batch(batch_of(posed, views))
    assert (ambient[0] == NO_AMBIENT).all()
    assert len(np.unique(ambient[1:].reshape(-1, 16), axis=0)) == 3 * 70
    for geom in (0, 63, 64, 69):
        light = AmbientLight(replace(posed.world, geoms=posed.world.geoms[geom : geom + 1]), posed.assets)
        alone = [light.for_batch(batch_of(posed, [view]))[0, 0] for view in views]
        np.testing.assert_array_equal(ambient[:, geom], alone)


def test_a_small_splat_lights_nothing():
    bare = ball_color(posed_scene(model_of(BALL, HEADLIGHT)))
    np.testing.assert_allclose(bare, 0.7, atol=0.003)
    small = posed_scene(model_of(BALL, HEADLIGHT), wall(0, 0.3, RED, half_m=0.1))
    np.testing.assert_array_equal(ball_color(small), bare)
    assert compositor_of(posed_scene(model_of(BALL))).ambient is None


def test_a_splat_of_one_gaussian_lights_nothing():
    point = {name: array[:1] for name, array in wall(0, 1, RED).items()} | {"scales": np.zeros((1, 3))}
    np.testing.assert_allclose(ball_color(posed_scene(model_of(BALL), point)), 0.2, atol=0.003)


def test_a_shadow_leaves_the_rooms_light():
    roof = '<geom type="box" size=".3 .01 .3" pos="0 -1 0"/><light directional="true" dir="0 1 0"/>'
    posed = posed_scene(model_of(f"{BALL}<body>{roof}</body>"), room((0.2, 0.1, 0.3)))
    np.testing.assert_allclose(ball_color(posed), 1.25 * np.array((0.2, 0.1, 0.3)), atol=0.01)


def test_both_back_ends_agree():
    posed = posed_scene(model_of(BALL, HEADLIGHT.replace('"0 0 0"', '".5 .5 .5"')), two_sided())
    view = posed.view((0.3, -0.6, 0.3), (0, 0, 0), **SIZE)
    ours, gl = (composite(posed, view, mesh).rgb[12:29, 12:29].astype(int) for mesh in ("cpu", "pyrender"))
    assert np.abs(ours - gl).max() <= 1


def test_the_kitchen_lights_a_ball_though_its_model_has_almost_no_light():
    spec = mujoco.MjSpec.from_file(str(data_path("scenes/kitchen/scene.xml")))
    spec.worldbody.add_body(pos=(-0.25, 0.42, 0.3)).add_geom(name="ball", size=(0.1, 0, 0), rgba=(1, 1, 1, 1))
    model = spec.compile()
    posed = posed_model(model, scene=Splat(data_path("scenes/kitchen/scene.spz"), up="+y"))
    layer = composite(posed, posed.view((0.1, 0.6, 0.4), (-0.25, 0.42, 0.3), **SIZE))
    assert 140 < layer.rgb[layer.objects == model.geom("ball").id].mean() < 235


@pytest.mark.parametrize(
    ("path", "placement", "eye"),
    [
        ("scenes/lab/background_085.ply", {"pos": (-0.3, -0.1, -0.91)}, (1.1, 0.55, 0.5)),
        ("scenes/kitchen/scene.spz", {"up": "+y", "pos": (0, 0.58, -0.83)}, (0.7, 0.9, 0.5)),
    ],
)
def test_the_white_arm_stays_near_white_on_the_labs_table_and_the_kitchens_counter(path, placement, eye):
    model = mujoco.MjModel.from_xml_path(str(data_path("robots/ufactory_xarm7/scene.xml")))
    posed = posed_model(model, scene=Splat(data_path(path), **placement))
    layer = composite(posed, posed.view(eye, (0.1, 0, 0.25), width=160, height=160, focal=160.0))
    white = np.flatnonzero(model.geom_matid == model.material("white").id)
    rgb = np.median(layer.rgb[np.isin(layer.objects, white)], axis=0)
    assert rgb.min() > 180
    assert np.ptp(rgb) < 0.06 * rgb.max()
