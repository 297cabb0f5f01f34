"""A splat's surface stops shadows: against where rays from the light meet rectangles."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from scipy import ndimage

from tests.support.lighting import (
    composite,
    compositor_of,
    model_of,
    points_of,
    posed_scene,
    sheet,
    unshadowed,
    with_sheets,
)
from tests.support.worlds import data_path, posed_model
from tickcam.render.backend import Overrides
from tickcam.render.lighting import shadow_maps
from tickcam.scene.description import Splat

SIZE = {"width": 200, "height": 150, "focal": 170.0}
DARKEST = 1 - 0.6 * 0.6 / (0.6 + 0.2)
FLOOR = sheet((0, 0, 0), (1.5, 0, 0), (0, 1.5, 0))
TABLE = sheet((-0.4, 0, 0.7), (0.4, 0, 0), (0, 0.5, 0))  # Its edge is at x = 0.
DOWN = '<light directional="true" dir="0 0 -1"/>'
SLANTED = '<light directional="true" dir=".2 -.3 -1"/>'
SPOT = '<light pos="-.2 .3 2.5" dir="0 0 -1" cutoff="60" exponent="0"/>'


def plate(pos, half=(0.25, 0.12)):
    x, y, z = pos
    return f'<body pos="{x} {y} {z}"><geom type="box" size="{half[0]} {half[1]} .005"/></body>'


def to_light(light, points):
    if light == SPOT:
        return (-0.2, 0.3, 2.5) - points
    return np.broadcast_to((0, 0, 1.0) if light == DOWN else (-0.2, 0.3, 1.0), points.shape)


def depth_within(points, light, center, half):
    """Return how far inside a level rectangle each point's ray to the light passes; negative outside."""
    rays = to_light(light, points)
    crossings = points + rays * (center[2] - points[..., 2:]) / rays[..., 2:]
    return (half - np.abs(crossings - center)[..., :2]).min(axis=-1)


def kept_light(posed, view):
    """Return the fraction of each pixel's green that shadows leave, its point, and its object off edges."""
    layer = composite(posed, view)
    plain = composite(unshadowed(posed), view)
    is_inner = ndimage.maximum_filter(layer.objects, 5) == ndimage.minimum_filter(layer.objects, 5)
    kept = layer.rgb[..., 1] / plain.rgb[..., 1].clip(1)
    return kept, points_of(view, layer), np.where(is_inner, layer.objects, -1)


def assert_shadow(kept, is_dark, is_lit, darkest=DARKEST):
    assert min(is_dark.sum(), is_lit.sum()) > 30
    np.testing.assert_allclose(kept[is_dark], darkest, atol=0.015)
    np.testing.assert_array_equal(kept[is_lit], 1)


@pytest.mark.parametrize("light", [DOWN, SLANTED, SPOT])
@pytest.mark.parametrize("floor", ["splat", "geom"])
def test_only_what_overhangs_a_table_shades_the_floor(light, floor):
    ground = '<geom type="plane" size="0 0 1"/>' if floor == "geom" else ""
    center = (-0.05, 0, 0.9)
    posed = posed_scene(model_of(light + ground + plate(center, (0.35, 0.15))))
    posed = with_sheets(posed, TABLE) if ground else with_sheets(posed, TABLE, FLOOR)
    table = posed.world.splats[0].object
    view = posed.view((0.6, -1.6, 1.25), (-0.1, 0, 0.35), **SIZE)
    kept, points, objects = kept_light(posed, view)
    under_plate = depth_within(points, light, center, (0.35, 0.15))
    under_table = depth_within(points, light, (-0.4, 0, 0.7), (0.4, 0.5))
    is_floor = objects == (0 if ground else table + 1)
    is_dark = is_floor & (under_plate > 0.05) & (under_table < -0.05)
    is_stopped = is_floor & (under_plate > -0.06) & (under_table > 0.05)
    darkest = DARKEST
    if ground:  # It keeps what it has with the lamp off.
        off = tuple(structs.replace(each, diffuse=(0, 0, 0)) for each in posed.world.lights)
        unlit = composite(posed, replace(view, overrides=Overrides(lights=off)))
        darkest = (unlit.rgb[..., 1] / composite(unshadowed(posed), view).rgb[..., 1].clip(1))[is_dark]
        assert darkest.max() < 0.6
    assert_shadow(kept, is_dark, is_stopped, darkest)
    is_table = objects == table
    assert_shadow(kept, is_table & (under_plate > 0.05), is_table & (under_plate < -0.06))


@pytest.mark.parametrize("light", [SLANTED, SPOT])
def test_a_ceiling_between_the_light_and_the_caster_changes_nothing(light):
    posed = posed_scene(model_of(light + plate((0, 0, 0.4))))
    ceiling = sheet((0, 0, 0.45), (0, 1, 0), (1, 0, 0))
    view = posed.view((0.7, -0.5, 0.35), (0, -0.1, 0), **SIZE)
    open_kept, _, objects = kept_light(with_sheets(posed, FLOOR), view)
    kept, _, _ = kept_light(with_sheets(posed, FLOOR, ceiling), view)
    is_floor = objects == 1
    assert (open_kept[is_floor] < 0.6).sum() > 500
    np.testing.assert_allclose(kept[is_floor], open_kept[is_floor], atol=0.01)


@pytest.mark.parametrize("light", [DOWN, SLANTED, SPOT])
def test_a_caster_under_a_table_keeps_its_shadow_beneath_one_on_the_table(light):
    center = (-0.35, -0.1, 0.3)
    posed = posed_scene(model_of(light + plate(center, (0.2, 0.2)) + plate((-0.4, 0, 0.8))))
    posed = with_sheets(posed, FLOOR, TABLE)
    kept, points, objects = kept_light(posed, posed.view((0.5, -0.7, 0.25), (-0.3, -0.1, 0), **SIZE))
    under_lower = depth_within(points, light, center, (0.2, 0.2))
    is_dark = (objects == 2) & (under_lower > 0.06)
    assert (is_dark & (depth_within(points, light, (-0.4, 0, 0.8), (0.25, 0.12)) > 0)).sum() > 100
    assert_shadow(kept, is_dark, (objects == 2) & (under_lower < -0.07))


@pytest.mark.parametrize("light", [DOWN, '<light directional="true" dir="1 .2 -1"/>'])
def test_a_geom_sunk_into_a_table_shades_nothing_beneath_it(light):
    cube = '<body pos="-.4 0 .74"><geom type="box" size=".05 .05 .05"/></body>'
    posed = with_sheets(posed_scene(model_of(light + cube)), FLOOR, TABLE)
    kept, _, objects = kept_light(posed, posed.view((0, -1.3, 0.6), (0, 0, 0), **SIZE))
    assert (objects == 1).mean() > 0.5
    np.testing.assert_array_equal(kept[objects == 1], 1)


@pytest.mark.parametrize("thickness_m", [0, 0.1])
def test_the_far_side_of_a_wall_and_the_floor_beyond_it_get_no_shadow(thickness_m):
    light = '<light directional="true" dir="1 0 -.5"/>'
    ball = '<body pos="-.3 0 .6"><geom size=".15"/></body>'
    sides = [sheet((x, 0, 0.5), (0, 0.6, 0), (0, 0, 0.5)) for x in sorted({0, thickness_m})]
    posed = with_sheets(posed_scene(model_of(light + ball)), FLOOR, *sides)
    near, _, objects = kept_light(posed, posed.view((-0.8, -1, 0.6), (0, 0, 0.45), **SIZE))
    assert (np.abs(near[objects == 2] - DARKEST) < 0.015).sum() > 300
    far, _, objects = kept_light(posed, posed.view((2.2, -0.6, 0.9), (0.3, 0, 0.2), **SIZE))
    assert (objects > 1).sum() > 2000
    np.testing.assert_array_equal(far[objects > 0], 1)


@pytest.mark.parametrize("width", [200, 40])
def test_a_grazing_light_keeps_its_whole_shadow(width):
    light = '<light directional="true" dir="1 0 -.08"/>'
    box = '<body pos="-1 0 .1"><geom type="box" size=".05 .3 .1"/></body>'
    posed = with_sheets(posed_scene(model_of(light + box)), FLOOR)
    view = posed.view((0, -0.3, 1.2), (0, 0, 0), width=width, height=width, focal=width)
    kept, points, objects = kept_light(posed, view)
    sideways = np.abs(points[..., 1])
    height_at_box = 0.08 * (points[..., 0] + 1)
    is_dark = (objects == 1) & (sideways < 0.22) & (np.abs(height_at_box - 0.1) < 0.05)
    assert_shadow(kept, is_dark, sideways > 0.4)


def test_a_scaled_splat_on_a_body_stops_the_shadow_of_each_environment_where_it_is():
    posed = posed_scene(model_of(DOWN + plate((0, 0, 0.6)) + '<body pos="0 0 .4" euler="0 0 30"/>'))
    tray = sheet((0, 0, 0), (1, 0, 0), (0, 1, 0))
    posed = with_sheets(posed, FLOOR, tray)
    floor, riding = posed.world.splats
    riding = structs.replace(riding, entity=2, scale=0.4)
    posed.world = structs.replace(posed.world, splats=(floor, riding))
    low = tuple(structs.replace(light, direction=(1.0, 0.0, -0.3)) for light in posed.world.lights)
    under = posed.view((0.6, -0.6, 0.3), (0, 0, 0), **SIZE)
    posed.poses[2, 1] = 3
    aside = posed.view((0.6, -0.6, 0.3), (0, 0, 0), **SIZE)
    views = [under, aside, replace(aside, overrides=Overrides(lights=low)), under]
    layers = compositor_of(posed).composite(views, near_m=0.05)
    plain = compositor_of(unshadowed(posed)).composite([under, aside, aside, under], near_m=0.05)
    shaded = [
        np.count_nonzero((a.rgb[..., 1] < 0.6 * b.rgb[..., 1]) & (a.objects == floor.object))
        for a, b in zip(layers, plain, strict=True)
    ]
    assert shaded[1] > 500
    assert shaded[0] == shaded[2] == shaded[3] == 0


@pytest.mark.parametrize("eye", [(0.75, 0.25, 0.22), (0.15, -0.3, 0.15), (0.8, -0.3, 0.25)])
def test_a_plates_shadow_on_the_labs_table_is_a_square(eye):
    center = (0.45, -0.05, 0.3)
    lab = Splat(data_path("scenes/lab/background_085.ply"), pos=(-0.3, -0.1, -0.91))
    posed = posed_model(model_of(DOWN + plate(center, (0.08, 0.08))), scene=lab)
    view = posed.view(eye, (0.45, -0.05, 0), width=320, height=240, focal=320.0)
    kept, points, objects = kept_light(posed, view)
    # Judge each pixel by where its ray meets one plane, so that a rough depth cannot excuse itself.
    middle = points[80:160, 100:220].reshape(-1, 3)
    normal = np.linalg.svd(middle - middle.mean(axis=0), full_matrices=False)[2][2]
    rays = points - eye
    on_plane = eye + rays * ((middle.mean(axis=0) - eye) @ normal / (rays @ normal))[..., None]
    within_m = 0.08 - np.abs(on_plane - center)[..., :2]
    is_table = (objects == 1) & (within_m.min(axis=-1) > -0.12)
    assert_shadow(
        kept, is_table & (within_m.min(axis=-1) > 0.04), is_table & (within_m.min(axis=-1) < -0.045)
    )
    # The penumbra is a ramp of 69 mm along each side. A texel of 6 mm is 0.04 of the light.
    covered = (0.5 + within_m / 0.069).clip(0, 1).prod(axis=-1)
    np.testing.assert_allclose(kept[is_table], 1 - (1 - DARKEST) * covered[is_table], atol=0.04)


@pytest.mark.parametrize("light", [DOWN, SLANTED])
def test_a_rough_floor_seen_from_low_down_has_no_holes_in_its_shadow(light):
    asset, flat = sheet((0, 0, 0), (0.5, 0, 0), (0, 0.5, 0))
    x, y = np.mgrid[-0.5:0.5:51j, -0.5:0.5:51j].reshape(2, -1)
    pits_m = -0.02 * (np.random.default_rng(0).random(len(x)) < 0.1)
    corners = np.arange(51 * 51).reshape(51, 51)[:-1, :-1].reshape(-1, 1, 1)
    faces = np.int32(corners + np.array([(0, 51, 52), (0, 52, 1)])).reshape(-1, 3)
    rough = replace(
        flat,
        vertices=np.float32(np.column_stack([x, y, pits_m])),
        faces=faces,
        colors=np.resize(flat.colors, faces.shape),
    )
    posed = with_sheets(posed_scene(model_of(light + plate((0, 0, 0.3), (0.2, 0.2)))), (asset, rough))
    view = posed.view((0.6, -0.3, 0.2), (0, 0, 0), width=320, height=160, focal=400.0)
    kept, points, objects = kept_light(posed, view)
    is_dark = (objects == 1) & (depth_within(points, light, (0, 0, 0.3), (0.2, 0.2)) > 0.05)
    assert is_dark.sum() > 5000
    np.testing.assert_allclose(kept[is_dark], DARKEST, atol=0.05)


@pytest.mark.parametrize("light", [SLANTED, SPOT])
def test_the_summed_area_table_gives_what_reading_each_texel_does(light, monkeypatch):
    sunk = '<body pos=".1 .2 0"><geom type="box" size=".04 .04 .06" euler="20 30 0"/></body>'
    casters = plate((0, 0, 0.08), (0.1, 0.05)) + plate((-0.15, 0.1, 0.4), (0.1, 0.01)) + sunk
    posed = with_sheets(posed_scene(model_of(light + casters)), FLOOR)
    view = posed.view((0.4, -0.4, 0.4), (0, 0, 0), width=320, height=240, focal=300.0)
    tables = []
    build = shadow_maps.summed_areas
    monkeypatch.setattr(shadow_maps, "summed_areas", lambda depth: tables.append(build(depth)) or tables[-1])
    summed = composite(posed, view).rgb.astype(int)
    assert tables[-1].table.shape[0] > 50
    monkeypatch.setattr(shadow_maps, "summed_areas", lambda depth: None)
    assert np.abs(summed - composite(posed, view).rgb).max() <= 1
