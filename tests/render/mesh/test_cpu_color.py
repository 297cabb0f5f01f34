"""Colours from the CPU rasterizer, against MuJoCo's OpenGL renderer."""

import cv2
import mujoco
import numpy as np
import pytest

from tests.support.gl import mujoco_picture
from tests.support.meshes import (
    ALL_SHAPES_EYE,
    ALL_SHAPES_TARGET,
    all_shapes_model,
    blend_glass,
    draw,
    draw_model,
    model_of,
)
from tests.support.robots import at_home
from tests.support.worlds import posed_model

# MuJoCo tessellates round shapes and lights their vertices. With many facets it nears our exact shapes.
FINE = '<visual><quality numslices="64" numstacks="48" numquads="16"/></visual>'
UNLIT = '<visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>'
NO_HEADLIGHT = '<visual><headlight active="0"/></visual>'
SIX_FACES = 'file="{}/cube.png" gridsize="6 1" gridlayout="RLUDFB"'


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A folder of textures in which no two places, and no two faces, look alike."""
    folder = tmp_path_factory.mktemp("textures")
    y, x = np.mgrid[:64, :64] * 4  # Drivers differ in how they shrink a side of odd length.
    bgra = np.dstack([(x // 64 + y // 64) % 2 * 255, y, x, x]).astype(np.uint8)
    cv2.imwrite(str(folder / "flat.png"), bgra[..., :3])
    cv2.imwrite(str(folder / "wide.png"), bgra[::2, :, :3])
    cv2.imwrite(str(folder / "fading.png"), bgra)
    cv2.imwrite(
        str(folder / "cube.png"), np.vstack([np.roll(bgra[..., :3], n, 2) // (1 + n // 3) for n in range(6)])
    )
    return folder


def assert_looks_like_mujoco(model, eye=ALL_SHAPES_EYE, target=ALL_SHAPES_TARGET, levels=3.0, **settings):
    """Each geom, and the background, must be within `levels` of 255 on average in its worst channel."""
    view, image = draw_model(model, eye, target, **settings)
    expected = mujoco_picture(model, mujoco.MjData(model), view)
    errors = np.abs(blend_glass(image) - expected).max(axis=-1)
    objects = image.opaque.objects
    if image.glass:
        objects = np.where(image.glass.alpha > 0, image.glass.layer.objects, objects)
    assert expected.std() > 5
    means = {int(geom): round(errors[objects == geom].mean(), 2) for geom in np.unique(objects)}
    assert max(means.values()) < levels, means


@pytest.mark.parametrize(
    "material",
    [
        "",
        'rgba=".9 .4 .1 1" emission=".4"',
        'rgba=".1 .3 .6 1" specular="1" shininess=".1"',
        'rgba=".5 .5 .2 1" shininess="0"',
    ],
)
def test_materials_under_the_headlight(material):
    assert_looks_like_mujoco(all_shapes_model(material, options=FINE))


@pytest.mark.parametrize(
    "lights",
    [
        "",
        '<light type="directional" dir="1 .5 -1" diffuse=".8 .5 .3" ambient="0 .1 .2" specular=".5 .5 0"/>',
        '<light pos=".3 -2 4" dir="0 .4 -1" exponent="20" attenuation=".5 .1 .02" ambient=".2 0 0"/>',
        '<body pos="1 0 3" euler="20 30 0"><light cutoff="80"/><light type="directional"/></body>',
        '<body name="aim" pos="-1 0 0"/><light mode="targetbody" target="aim" pos="2 -3 4"/>',
    ],
)
def test_lights(lights):
    assert_looks_like_mujoco(all_shapes_model(extras=lights, floor="1.2 .9 .02", options=FINE + NO_HEADLIGHT))


def test_a_spot_ends_at_its_cutoff():
    light = '<light pos="0 0 1" cutoff="30" exponent="1"/>'
    model = model_of(f'<geom type="plane" size="1 1 .01"/>{light}', options=NO_HEADLIGHT)
    assert_looks_like_mujoco(model, (0, 0, 1.3), (0, 0, 0), levels=1.5)


def test_a_point_light_follows_lambert_and_its_attenuation():
    """MuJoCo's OpenGL renderer has no point lights."""
    light = '<light type="point" pos="0 0 1" diffuse="1 1 1" specular="0 0 0" attenuation="0 0 1"/>'
    model = model_of(f'<geom type="plane" size="0 0 1" rgba="1 1 1 1"/>{light}', options=NO_HEADLIGHT)
    view, image = draw_model(model, (0, 0, 1), (0, 0, 0), focal=50.0)
    y, x = np.mgrid[: view.height, : view.width]
    squared = 1 + ((x - view.cx) ** 2 + (y - view.cy) ** 2) / 50**2
    np.testing.assert_allclose(image.opaque.rgb[..., 0], 255 / squared**1.5, atol=0.51)


def test_the_headlight_shines_where_the_view_says():
    model = model_of('<geom type="plane" size="0 0 1" rgba="1 1 1 1"/>', options=UNLIT)
    model.vis.headlight.ambient = 0
    model.vis.headlight.diffuse = 1
    _, image = draw_model(model, (0, 0, 1), (0, 0, 0), headlight_world=np.array([0.8, 0, -0.6]))
    assert (image.opaque.rgb == 153).all()


@pytest.mark.parametrize(
    ("texture", "material"),
    [
        ('type="2d" file="{}/flat.png"', ""),
        ('type="2d" file="{}/wide.png"', 'texrepeat="2 1.5" rgba="1 .5 .8 1"'),
        ('type="2d" file="{}/flat.png" colorspace="sRGB"', 'texrepeat="6 4" texuniform="true"'),
        ('type="2d" file="{}/flat.png" embed="false"', ""),
        ('type="2d" file="{}/fading.png" nchannel="4"', ""),
        ('type="2d" file="{}/fading.png" nchannel="4"', 'rgba="1 1 1 .9"'),
        ('type="cube" file="{}/flat.png"', ""),
        ('type="cube" file="{}/flat.png" embed="false"', ""),
        (f'type="cube" {SIX_FACES}', ""),
        (f'type="cube" {SIX_FACES} colorspace="sRGB"', 'texuniform="true"'),
    ],
)
def test_textures_on_every_shape(images, texture, material, monkeypatch):
    if not hasattr(mujoco, "mj_loadTexture"):  # Older versions embed every texture.
        texture = texture.replace(' embed="false"', "")
    monkeypatch.chdir(images)  # MuJoCo logs a warning here about a cube on a mesh with texture coordinates.
    model = all_shapes_model(
        f'texture="t" {material}', f'<texture name="t" {texture.format(images)}/>', options=FINE + UNLIT
    )
    assert (model.tex_adr[0] < 0) == ("embed" in texture)
    assert_looks_like_mujoco(model, width=320, height=220, focal=230.0)


@pytest.mark.parametrize("size", ["0 0 .1", "0 .7 .1", ".6 0 .1"])
@pytest.mark.parametrize("uniform", ["true", "false"])
def test_textures_on_infinite_planes(images, size, uniform):
    assets = f"""<texture name="t" type="2d" file="{images}/flat.png"/>
                 <material name="m" texture="t" texrepeat="1.5 .7" texuniform="{uniform}"/>"""
    model = model_of(f'<geom type="plane" size="{size}" material="m" euler="0 0 30"/>', assets, UNLIT)
    assert_looks_like_mujoco(model, (0.2, -0.3, 1.5), (0.1, 0, 0), levels=2)


@pytest.mark.parametrize("target", [(1, 1, 1), (-1, -1, -1), (1, -1, 0)])
@pytest.mark.parametrize("focal", [70.0, 9.0])
def test_the_skybox(images, target, focal):
    model = model_of('<geom size=".01" pos="0 0 9"/>', f'<texture type="skybox" {SIX_FACES.format(images)}/>')
    assert_looks_like_mujoco(
        model, (0, 0, 0), target, width=int(3 * focal), height=int(2 * focal), focal=focal
    )


def test_an_infinite_floor_fades_through_haze_into_the_sky(images):
    options = '<statistic extent=".1"/><visual><rgba haze="1 .5 0 1"/><map haze=".4"/></visual>' + FINE
    model = model_of(
        '<geom type="plane" size="0 0 1"/>', f'<texture type="skybox" {SIX_FACES.format(images)}/>', options
    )
    assert_looks_like_mujoco(model, (0, 0, 1), (3, 1, 0.3), levels=1.5)


@pytest.mark.parametrize("alpha", [0.15, 0.6])
def test_glass_behind_glass(alpha):
    model = all_shapes_model(
        extras='<geom type="box" size=".1 .1 .6" pos="0 0 .3" rgba="1 1 1 1"/>', options=FINE
    )
    colors = np.random.default_rng(0).random((model.ngeom - 1, 3))
    model.geom_rgba[:-1] = np.column_stack([colors, np.full(len(colors), alpha)])
    assert_looks_like_mujoco(model, (0.3, -1.8, 0.6))


def test_a_concave_glass_mesh_shows_through_itself():
    ridges = '<hfield name="ridges" nrow="5" ncol="2" size="1 1 .6 .01" elevation="0 0 1 1 0 0 1 1 0 0"/>'
    model = model_of('<geom type="hfield" hfield="ridges" rgba="1 .5 0 .3"/>', ridges, UNLIT)
    assert_looks_like_mujoco(model, (0.3, -2.5, 0.7), (0, 0, 0.3), levels=1.5)


def test_a_plane_from_below():
    assert_looks_like_mujoco(all_shapes_model(options=FINE), (0.2, -1.7, -0.9))


@pytest.mark.parametrize("robot", ["unitree_go2", "agility_cassie", "ufactory_xarm7"])
def test_real_robots(robot):
    model, data = at_home(robot)
    model.light_castshadow[:] = False  # The back end alone draws no shadows.
    view, image = draw_model(model, (0.7, -0.9, 0.8), (0, 0, 0.45), data, width=320, height=240, focal=230.0)
    errors = np.abs(blend_glass(image) - mujoco_picture(model, data, view)).max(axis=-1)
    on_robot = model.geom_bodyid[np.maximum(image.opaque.objects, 0)] > 0
    assert on_robot.sum() > 2000
    assert errors[on_robot].mean() < 3 and errors[~on_robot].mean() < 1.5


@pytest.mark.parametrize(
    ("kind", "geom"),
    [
        ("2d", 'type="plane" size="2 2 1"'),
        ("2d", 'type="box" size="2 2 1"'),
        ("2d", 'size="2"'),
        ("cube", 'size="2"'),
    ],
)
def test_a_texture_finer_than_the_pixels_turns_grey(tmp_path, kind, geom):
    cv2.imwrite(str(tmp_path / "noise.png"), np.random.default_rng(0).choice(np.uint8([0, 255]), (700, 700)))
    assets = f'<texture name="t" type="{kind}" file="{tmp_path}/noise.png"/><material name="m" texture="t"/>'
    posed = posed_model(model_of(f'<geom {geom} material="m"/>', assets, UNLIT))
    far, near = draw(
        posed, *(posed.view((1, -3, 4), (0, 0, 0), width=60, height=60, focal=f) for f in (30.0, 9000.0))
    )
    grey = far.opaque.rgb[far.opaque.objects == 0]
    assert abs(grey.mean() - 127.5) < 2 and grey.std() < 8
    assert near.opaque.rgb.std() > 60
