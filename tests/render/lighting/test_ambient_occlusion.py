"""Ambient occlusion between geoms and splats, against closed forms and integrals over a hemisphere."""

from dataclasses import replace

import mujoco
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
    with_sheets,
)
from tests.support.worlds import posed_model
from tickcam.render.backend import Overrides
from tickcam.render.kernels import threads

STRENGTH = 0.6
FLOOR = sheet((0, 0, 0), (0.8, 0, 0), (0, 0.8, 0), rgb=(0.95, 0.95, 0.95))
SIZE = {"width": 160, "height": 120, "focal": 150.0}
CUBE = '<body pos="0 0 .02"><geom type="box" size=".02 .02 .02"/></body>'
WEDGE = "-.05 -.03 0  .05 -.03 0  -.05 .03 0  .05 .03 0  -.05 -.03 .07  -.05 .03 .07"


def on_floor(body):
    return with_sheets(posed_scene(model_of(body, 'ambient=".5 .5 .5" diffuse=".3 .3 .3"')), FLOOR)


def view_of(posed, **changes):
    return posed.view((0.25, -0.2, 0.3), (0, 0, 0), **SIZE | changes)


def occlusion(posed, views):
    """Return for each view the fraction of each pixel's light that is blocked, and the layer."""
    compositor = compositor_of(posed)
    layers = compositor.composite(views, near_m=0.05)
    plain = replace(compositor, shadows=None).composite(views, near_m=0.05)
    return [
        ((1 - a.rgb[..., 1] / b.rgb[..., 1].clip(1)) / STRENGTH, a)
        for a, b in zip(layers, plain, strict=True)
    ]


def inside(layer, index):
    return ndimage.binary_erosion(layer.objects == index, iterations=2)


@pytest.mark.parametrize(("radius_m", "height_m"), [(0.02, 0.02), (0.05, 0.05), (0.03, 0.06)])
def test_a_sphere_over_a_plane_is_near_the_closed_form_and_fades_to_nothing(radius_m, height_m):
    posed = on_floor(f'<geom size="{radius_m}" pos="0 0 {height_m}"/>')
    view = view_of(posed)
    ((blocked, layer),) = occlusion(posed, [view])
    distances_m = np.linalg.norm(points_of(view, layer) - (0, 0, height_m), axis=-1)
    expected = radius_m**2 * height_m / distances_m**3
    is_floor = inside(layer, 1)
    assert expected[is_floor].max() > 0.2
    assert np.abs(blocked - expected)[is_floor].max() < 0.05
    is_far = is_floor & (distances_m > 1.8 * radius_m + 0.15)
    assert is_far.sum() > 1000
    np.testing.assert_array_equal(blocked[is_far], 0)


def traced_occlusion(model, points):
    """Return the share of cosine-weighted rays from points of a floor that MuJoCo finds to hit a geom."""
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    n = np.arange(400) + 0.5
    radii = np.sqrt(n / len(n))
    rays = np.column_stack([radii * np.cos(2.39996 * n), radii * np.sin(2.39996 * n), np.sqrt(1 - radii**2)])
    geom = np.zeros(1, np.int32)
    return np.array(
        [
            np.mean([mujoco.mj_ray(model, data, at, ray, None, 1, -1, geom) >= 0 for ray in rays])
            for at in points
        ]
    )


@pytest.mark.parametrize(
    "geom",
    [
        'type="box" size=".02 .02 .02" pos="0 0 .02" euler="0 0 20"',
        'type="box" size=".03 .03 .03"',  # Half sunk.
        'type="cylinder" size=".03 .025" pos="0 0 .025"',
        'type="capsule" size=".015 .06" pos="0 0 .015" euler="90 50 0"',
        'type="ellipsoid" size=".05 .03 .02" pos="0 0 .02"',
        'type="mesh" mesh="wedge" euler="0 0 100"',
    ],
)
def test_each_shape_blocks_what_rays_from_the_floor_hit(geom):
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><asset><mesh name="wedge" vertex="{WEDGE}"/></asset>'
        f"<worldbody><body><geom {geom}/></body></worldbody></mujoco>"
    )
    posed = with_sheets(posed_model(model), FLOOR)
    view = view_of(posed, focal=300.0)
    ((blocked, layer),) = occlusion(posed, [view])
    points = points_of(view, layer)
    pixels = np.flatnonzero(inside(layer, 1) & (np.linalg.norm(points, axis=-1) < 0.08))
    pixels = np.random.default_rng(0).choice(pixels, 60, replace=False)
    expected = traced_occlusion(model, points.reshape(-1, 3)[pixels])
    assert expected.max() > 0.2
    assert np.abs(blocked.flat[pixels] - expected).max() < 0.07
    assert np.abs(blocked.flat[pixels] - expected).mean() < 0.025


def test_a_geom_darkens_towards_the_surface_by_how_it_faces_it():
    posed = on_floor('<geom size=".06" pos="0 0 .06"/>')
    view = posed.view((0.3, -0.1, 0.04), (0, 0, 0.05), **SIZE | {"focal": 250.0})
    ((blocked, layer),) = occlusion(posed, [view])
    heights_m = points_of(view, layer)[..., 2]
    under_horizon = (1 - (heights_m - 0.06) / 0.06) / 2
    expected = under_horizon * (1 - heights_m / 0.05).clip(0) ** 2
    is_ball = inside(layer, 0)
    assert expected[is_ball].max() > 0.6
    assert np.abs(blocked - expected)[is_ball].max() < 0.04
    np.testing.assert_array_equal(blocked[is_ball & (heights_m > 0.051)], 0)


def test_a_geom_beside_a_table_darkens_only_near_its_edge():
    table = sheet((-0.3, 0, 0), (0.3, 0, 0), (0, 0.3, 0))
    posed = with_sheets(posed_scene(model_of('<geom type="box" size=".2 .02 .02" pos="0 0 .02"/>')), table)
    view = posed.view((0.05, -0.4, 0.1), (0.05, 0, 0), **SIZE)
    ((blocked, layer),) = occlusion(posed, [view])
    x, _, z = np.moveaxis(points_of(view, layer), -1, 0)
    is_foot = inside(layer, 0) & (z < 0.015)
    assert blocked[is_foot & (x < -0.02)].min() > 0.2
    assert blocked[is_foot & (x > 0.06)].max() == 0


def test_a_geom_behind_a_surface_does_not_darken_it():
    posed = on_floor('<geom type="box" size=".05 .05 .01" pos="0 0 -.045" euler="30 0 0"/>')
    ((blocked, layer),) = occlusion(posed, [view_of(posed)])
    assert (layer.objects == 1).all()
    assert not blocked.any()


def test_a_body_drawn_as_a_splat_occludes_with_its_shadow_geoms():
    posed = on_floor(CUBE)
    ((expected, layer),) = occlusion(posed, [view_of(posed)])
    posed.world = structs.replace(posed.world, geoms=(), shadow_geoms=posed.world.geoms)
    ((blocked, _),) = occlusion(posed, [view_of(posed)])
    is_floor = inside(layer, 1)
    assert expected[is_floor].max() > 0.2
    np.testing.assert_array_equal(blocked[is_floor], expected[is_floor])


def test_a_geom_occludes_by_its_alpha_in_each_environment():
    posed = on_floor(CUBE)
    views = [view_of(posed, overrides=Overrides(geom_rgba=np.array([(1, 1, 1, a)]))) for a in (1, 0.5, 0.0)]
    (opaque, layer), (glass, _), (hidden, _) = occlusion(posed, views)
    np.testing.assert_allclose(glass[inside(layer, 1)], opaque[inside(layer, 1)] / 2, atol=0.008)
    assert not hidden.any()


def test_it_is_the_same_in_a_small_picture_and_in_another_sub_view():
    posed = on_floor('<geom size=".05" pos="0 0 .05"/>')
    large = view_of(posed, width=161, height=121, cx=80.0, cy=60.0)
    small = view_of(posed, width=33, height=25, focal=30.0, cx=16.0, cy=12.0)
    rolled = replace(large, T_world_camera=large.T_world_camera @ np.diag([-1.0, -1, 1, 1]))
    (whole, layer), (coarse, coarse_layer), (other, _) = occlusion(posed, [large, small, rolled])
    is_floor = ndimage.binary_erosion(coarse_layer.objects == 1)
    assert coarse[is_floor].max() > 0.15
    np.testing.assert_allclose(coarse[is_floor], whole[::5, ::5][is_floor], atol=0.008)
    np.testing.assert_allclose(other[::-1, ::-1][inside(layer, 1)], whole[inside(layer, 1)], atol=0.008)


def test_it_does_not_pop_as_a_geom_is_lifted():
    posed = on_floor(CUBE)
    posed.world = structs.replace(posed.world, geoms=(), shadow_geoms=posed.world.geoms)
    views = []
    for height_m in np.arange(0.02, 0.12, 0.0005):
        posed.poses[1, 2] = height_m
        views.append(view_of(posed, width=32, height=24, focal=60.0))
    blocked = np.array([each for each, _ in occlusion(posed, views)])
    assert blocked[0].max() > 0.9
    assert not blocked[-1].any()
    # Under the cube's edge the true value is as steep as it likes at contact, so start 5 mm up.
    assert np.abs(np.diff(blocked[10:], axis=0)).max() < 0.03


def test_no_byte_depends_on_the_rectangle_the_threads_or_earlier_frames(monkeypatch):
    posed = on_floor(CUBE + '<geom type="capsule" size=".02 .05" pos=".03 .06 .03" euler="70 30 0"/>')
    view = view_of(posed)
    whole = composite(posed, view).rgb
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    rng = np.random.default_rng(0)
    rects = [tuple(rng.integers((40, 20, 1, 1), (100, 70, 60, 50)).tolist()) for _ in range(60)]
    compositor = compositor_of(posed)
    compositor.composite([posed.view((-0.2, 0.1, 0.1), (0, 0, 0), **SIZE)], near_m=0.05)
    parts = compositor.composite([replace(view, rect=rect) for rect in rects], near_m=0.05)
    for (left, top, columns, rows), part in zip(rects, parts, strict=True):
        np.testing.assert_array_equal(part.rgb, whole[top : top + rows, left : left + columns])


def test_geoms_alone_and_a_splat_alone_are_not_darkened():
    geoms = posed_scene(model_of(CUBE + '<geom type="plane" size="1 1 1"/>'))
    assert compositor_of(geoms).shadows is None
    assert compositor_of(on_floor("")).shadows is None
