import dataclasses
import functools

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

from tests.support.rays import cast, fan, random_directions, unit
from tests.support.splat_scenes import STANDARD_VIEWS, posed_standard
from tests.support.worlds import posed_clouds
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import NOTHING
from tickcam.render.compositor import load_compositor
from tickcam.render.kernels import threads
from tickcam.render.mesh.cpu import CpuMeshes
from tickcam.render.rays import scene as ray_scene
from tickcam.render.splat.cpu import CpuSplats
from tickcam.render.surface import splat_surface
from tickcam.scene.arrays import pack
from tickcam.scene.assets import Assets
from tickcam.scene.gaussians import SH_C0
from tickcam.scene.world import Entity, Geom


def cloud_of(means, scales, opacities=0.9, quats_wxyz=(1, 0, 0, 0), color=(0.5, 0.5, 0.5)):
    count = len(means)
    return {
        "means": np.array(means, np.float32),
        "quats_wxyz": np.full((count, 4), quats_wxyz, np.float32),
        "scales": np.full((count, 3), scales, np.float32),
        "opacities": np.full(count, opacities, np.float32),
        "sh": np.full((count, 3), (np.array(color) - 0.5) / SH_C0, np.float32)[:, None],
    }


def random_cloud(count, seed):
    rng = np.random.default_rng(seed)
    scales = 0.2 * 10 ** rng.uniform(-1, 0, (count, 3))
    scales[::3, 0] = 1e-6
    quats_wxyz = unit(rng.normal(size=(count, 4)))
    return cloud_of(rng.uniform(-1, 1, (count, 3)), scales, rng.random(count) ** 2, quats_wxyz)


def card_at(x_m, opacity=0.9, **more):
    return cloud_of([(x_m, 0, 0)], (0, 1000, 1000), opacity, **more)


def posed_real(name):
    return posed_standard(name)[0]


def closest_approach(offsets, lines, opacities):
    """In frames where Gaussians are unit balls, return where each line comes nearest, and the alpha there."""
    at = (lines * offsets).sum(1) / (lines * lines).sum(1)
    return at, np.minimum(opacities * np.exp(-((offsets - at[:, None] * lines) ** 2).sum(1) / 2), 0.999)


@pytest.fixture(params=["fused", "unfused"])
def with_and_without_a_mesh(request, monkeypatch):
    """Few Gaussians of a dense cloud stay unfused, so all of them are also traced as if they did."""

    def unfused_surface(assets, digest):
        surface = splat_surface(assets, digest)
        rows = np.arange(len(assets.arrays(digest)["means"]), dtype=np.int32)
        return dataclasses.replace(surface, faces=surface.faces[:0], unfused=rows)

    if request.param == "unfused":
        monkeypatch.setattr(ray_scene, "splat_surface", unfused_surface)
        monkeypatch.setattr(ray_scene, "surface_bvh", lambda assets, digest: None)


def nearest_triangles(posed, eye, directions):
    """Test every triangle of every splat's mesh against every ray, by Cramer's rule in float64."""
    ranges_m = np.full(len(directions), np.inf)
    objects = np.full(len(directions), NOTHING)
    for splat in posed.world.splats:
        surface = ray_scene.splat_surface(posed.assets, splat.asset)
        R = Rotation.from_quat(splat.quat_wxyz, scalar_first=True).as_matrix()
        vertices = np.subtract(splat.pos, eye) + splat.scale * surface.vertices @ R.T
        a, b, c = vertices[surface.faces].swapaxes(0, 1)
        edges = np.stack([np.cross(b, c), np.cross(c, a), np.cross(a, b)])
        volumes = (a * edges[0]).sum(1)
        for ray, direction in enumerate(directions):
            weights = edges @ direction * np.sign(volumes)
            inside = (weights >= 0).all(0) & weights.any(0)
            range_m = (np.abs(volumes[inside]) / weights[:, inside].sum(0)).min(initial=np.inf)
            if range_m < ranges_m[ray]:
                ranges_m[ray] = range_m
                objects[ray] = splat.object
    return ranges_m, objects


def slow_twin(posed, eye, directions):
    """Sort every unfused Gaussian before the nearest triangle along every ray, in float64."""
    whiten = []
    means = []
    opacities = []
    objects = []
    for splat in posed.world.splats:
        rows = ray_scene.splat_surface(posed.assets, splat.asset).unfused
        cloud = {name: array[rows] for name, array in posed.assets.arrays(splat.asset).items()}
        rotation = Rotation.from_quat(splat.quat_wxyz, scalar_first=True)
        axes = rotation.as_matrix() @ Rotation.from_quat(cloud["quats_wxyz"], scalar_first=True).as_matrix()
        whiten.append(axes.swapaxes(1, 2) / (splat.scale * cloud["scales"][..., None]))
        means.append(splat.pos + splat.scale * rotation.apply(cloud["means"].astype(np.float64)))
        opacities.append(cloud["opacities"])
        objects.append(np.full(len(axes), splat.object))
    whiten, means, opacities, objects = map(np.concatenate, (whiten, means, opacities, objects))
    means = means - eye
    found = []
    to_means = np.einsum("nij,nj->ni", whiten, means)
    directions = unit(directions).astype(np.float64)
    for direction, *on_mesh in zip(directions, *nearest_triangles(posed, eye, directions), strict=True):
        depths = means @ direction
        peaks, alphas = closest_approach(
            to_means, (whiten.reshape(-1, 3) @ direction).reshape(-1, 3), opacities
        )
        met = np.flatnonzero((alphas >= 1 / 255) & (peaks > 0) & (peaks < on_mesh[0]) & (depths > 0))
        met = met[np.argsort(depths[met])]
        aside = means[met] - depths[met, None] * direction
        length = np.linalg.norm(aside, axis=1)
        sights = direction + aside * (np.minimum(length / depths[met], 0.7) / length)[:, None]
        alphas = closest_approach(*np.einsum("nij,knj->kni", whiten[met], [aside, sights]), opacities[met])[1]
        past = met[np.cumprod(1 - alphas * (alphas >= 1 / 255)) <= 0.5]
        if not len(past):
            found.append(on_mesh)
            continue
        last = past[0]
        normal = whiten[last].T @ to_means[last]
        extent = 4 * np.linalg.norm(np.linalg.inv(whiten[last]).T @ direction)
        plane = normal @ means[last] / (normal @ direction) if normal @ direction > 0 else np.inf
        found.append(
            min(on_mesh, [np.clip(plane, depths[last] - extent, depths[last] + extent), objects[last]])
        )
    return np.transpose(found)


def assert_agrees_with_twin(posed, eye, directions):
    """A ray that comes within rounding of one half may end on the next Gaussian."""
    hits = cast(posed, eye, directions)
    ranges_m, objects = slow_twin(posed, eye, directions)
    assert np.mean(np.isclose(hits.ranges_m, ranges_m, atol=5e-4, rtol=0) & (hits.objects == objects)) >= 0.99
    assert np.isfinite(ranges_m).mean() > 0.3
    return hits


@pytest.mark.parametrize("eye", [(0, 0, 0), (3, 1, 0.5), (60, -70, 20)])
def test_overlapping_posed_and_scaled_splats_agree_with_the_slow_twin(eye, with_and_without_a_mesh):
    posed = posed_clouds(random_cloud(1500, 0), random_cloud(700, 1))
    first, second = posed.world.splats
    turned = replace(second, pos=(0.2, -0.3, 0.1), quat_wxyz=(0.5, 0.1, -0.7, 0.5), scale=1.6)
    posed.world = replace(posed.world, splats=(first, turned, replace(first, object=2, scale=0.4)))
    hits = assert_agrees_with_twin(posed, eye, random_directions(600) * 0.6 - eye)
    assert len(set(hits.objects) - {NOTHING}) >= 2


def test_the_lab_agrees_with_the_slow_twin(with_and_without_a_mesh):
    _, _, eye, target = STANDARD_VIEWS["lab"]
    lab = posed_real("lab")
    fresh = dataclasses.replace(lab, assets=Assets(lambda digest: pack(lab.assets.arrays(digest))))
    assert_agrees_with_twin(fresh, eye, np.subtract(target, eye) + random_directions(200))


def test_the_faintest_gaussians_add_up():
    x_m = np.random.default_rng(0).permutation(np.linspace(1, 3, 2001))
    posed = posed_clouds(cloud_of(np.outer(x_m, (1, 0, 0)), 0.5, 0.004))
    needed = np.ceil(np.log(0.5) / np.log(1 - 0.004))
    assert cast(posed, (0, 0, 0), fan(0)).ranges_m[0] == pytest.approx(1 + (needed - 1) / 1000, abs=1e-5)


def test_splats_and_a_geom_hide_each_other_from_both_sides():
    posed = posed_clouds(card_at(3, 0.35), card_at(1, 0.35), card_at(4, 0.9))
    ball = Geom(object=9, entity=0, shape="sphere", size=(0.1, 0, 0), pos=(2, 0, 0))
    posed.world = replace(posed.world, geoms=(ball,))

    def seen(x_m, azimuths_deg, **changes):
        hits = cast(posed, (x_m, 0, 0), fan(azimuths_deg), **changes)
        return list(zip(hits.objects.tolist(), hits.ranges_m.astype(float).round(4).tolist(), strict=True))

    assert seen(0, [0, 60]) == [(9, 1.9), (0, 6)]
    assert seen(5, [180]) == [(2, 1)]
    assert seen(5, [180, 120], ignored=[2]) == [(9, 2.9), (1, 8)]
    assert seen(5, [180], ignored=[0, 1, 2]) == [(9, 2.9)]
    assert seen(5, [180], near_m=1.5) == seen(0, [60], far_m=5.9) == [(NOTHING, np.inf)]


def test_a_splat_rides_on_its_moving_entity(with_and_without_a_mesh):
    posed = posed_clouds(card_at(1), scale=2.0)
    splats = (replace(posed.world.splats[0], entity=1),)
    entities = (Entity(name="world"), Entity(name="door"))
    posed.world = replace(posed.world, splats=splats, entities=entities)
    poses = np.tile(posed.poses, (2, 2, 1))
    poses[0, 1] = (1, 0, 0, np.cos(0.4), 0, 0, np.sin(0.4))
    times_s = np.linspace(-0.1, 0, 100, dtype=np.float32)
    hits = cast(
        posed, (0, 0, 0), fan(np.zeros(100)), times_s=times_s, motion=Motion(np.array([-0.1, 0]), poses)
    )
    np.testing.assert_allclose(hits.ranges_m, -10 * times_s + 2 / np.cos(8 * times_s), atol=1e-5)


def test_intensity_follows_color_tint_and_incidence(with_and_without_a_mesh):
    azimuths_deg = np.array([0, 30, 70])
    posed = posed_clouds(card_at(2, color=(1, 0.4, 0)), tint=(0.5, 1.0, 1.0), scale=3.0)
    expected = (0.2126 / 2 + 0.7152 * 0.4) * np.cos(np.radians(azimuths_deg))
    np.testing.assert_allclose(cast(posed, (0, 0, 0), fan(azimuths_deg)).intensity, expected, atol=1e-4)


def test_degenerate_gaussians_hide_nothing(with_and_without_a_mesh):
    junk = cloud_of([(1, 0.01, 0.02)] * 3000, 0.0, 1.0)
    junk["scales"][:4] = [(5, 0, 0), (1, 1, 1), (1, 1, 1), (1, 1, 1)]
    junk["opacities"][1] = 0
    junk["quats_wxyz"][2] = 0
    junk["means"][3] = np.nan
    posed = posed_clouds(junk, card_at(2), cloud_of([(1, 0, 0)], 1.0, 0.001))
    directions = fan(np.linspace(-60, 60, 121))
    np.testing.assert_allclose(cast(posed, (0, 0, 0), directions).ranges_m, 2 / directions[:, 0], rtol=1e-5)


@pytest.mark.parametrize("thickness_m", [0.0, 1e-7, 1e-3])
def test_a_floor_of_flat_gaussians_is_found_within_2_mm(thickness_m):
    x, y = np.meshgrid(*[np.arange(-2, 2, 0.03)] * 2)
    posed = posed_clouds(cloud_of(np.dstack([x, y, 0 * x]).reshape(-1, 3), (0.03, 0.03, thickness_m)))
    directions = fan(np.arange(0, 360, 5), np.arange(-90, -10, 2))
    heights_m = 0.3 + cast(posed, (0, 0, 0.3), directions).ranges_m * directions[:, 2]
    assert np.abs(heights_m).max() < 0.002


def test_the_kitchen_floor_is_found_within_1_cm():
    directions = fan(np.arange(0, 360, 5), np.arange(-90, -30, 2))
    heights_m = 0.3 + cast(posed_real("kitchen"), (0, 0.5, 0.3), directions).ranges_m * directions[:, 2]
    assert np.median(np.abs(heights_m)) < 0.01


@functools.cache
def camera_in(name):
    posed = posed_real(name)
    return load_compositor(posed.world, CpuMeshes(), CpuSplats(), posed.assets)


def median_gap_m(name, eye, target):
    """Return the median gap between depth and lidar, and the share of rays that both or neither return."""
    posed = posed_real(name)
    view = posed.view(eye, target)
    [layer] = camera_in(name).composite([view], near_m=0.05)
    rows, columns = np.mgrid[: view.height : 8, : view.width : 8].reshape(2, -1)
    rays = np.column_stack([(columns - view.cx) / view.fx, (rows - view.cy) / view.fy, np.ones(len(rows))])
    seen_m = layer.depth[rows, columns] * np.linalg.norm(rays, axis=1)
    ranges_m = cast(posed, eye, rays, T_entity_sensor=view.T_world_camera, near_m=0.05).ranges_m
    both = np.isfinite(seen_m) & np.isfinite(ranges_m)
    assert both.mean() > 0.5
    return np.median(np.abs(seen_m[both] - ranges_m[both])), np.mean(
        np.isfinite(seen_m) == np.isfinite(ranges_m)
    )


@pytest.mark.parametrize(
    ("name", "eye", "target", "tolerance_m", "alike_min"),
    [
        ("kitchen", *STANDARD_VIEWS["kitchen"][2:], 0.005, 0.97),
        ("kitchen", (0, 0.5, 0.3), (0, -1, 0.3), 0.005, 0.97),
        ("kitchen", (0, 0.5, 0.3), (1, 0.5, 0), 0.005, 0.97),
        ("lab", *STANDARD_VIEWS["lab"][2:], 0.01, 0.97),
        ("lab", (0.8, 0.6, 0.3), (-2, -0.8, 0.3), 0.01, 0.9),
        ("lab", (0, 0, 0.3), (2, 0, 0.3), 0.01, 0.9),
        ("lab", (0, 0, 0.3), (0, 2, 0), 0.01, 0.9),
    ],
)
def test_ranges_agree_with_the_cameras_depth(name, eye, target, tolerance_m, alike_min):
    gap_m, alike = median_gap_m(name, eye, target)
    assert gap_m < tolerance_m
    assert alike > alike_min


def test_a_fused_surface_blocks_a_ray_however_near_it_is():
    posed = posed_clouds(card_at(0.03), card_at(2))
    ranges_m = [cast(posed, (0, 0, 0), fan(0), near_m=near_m).ranges_m[0] for near_m in (0, 0.4)]
    np.testing.assert_allclose(ranges_m, [0.03, np.inf], atol=1e-6)


@pytest.mark.parametrize("with_and_without_a_mesh", ["unfused"], indirect=True)
def test_gaussians_that_a_camera_clips_are_left_out(with_and_without_a_mesh):
    posed = posed_clouds(card_at(0.03), card_at(0.07), card_at(2))
    ranges_m = [
        cast(posed, (x_m, 0, 0), fan(0), near_m=near_m).ranges_m[0]
        for x_m, near_m in ((0, 0), (0, 0.4), (0.025, 0.4))
    ]
    np.testing.assert_allclose(ranges_m, [0.03, np.inf, 1.975], atol=1e-6)


def test_the_bytes_depend_on_neither_the_threads_nor_the_other_rays(monkeypatch, with_and_without_a_mesh):
    posed = posed_clouds(random_cloud(1000, 2))
    box = Geom(object=9, entity=0, shape="box", size=(0.2, 1, 1), pos=(0.6, 0, 0))
    posed.world = replace(posed.world, geoms=(box,))
    directions = random_directions(20_000)
    results = []
    for count, order in ((1, 1), (2, 1), (5, -1)):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        results.append([a[::order].tobytes() for a in cast(posed, (0, 0, 0), directions[::order])])
    assert results[0] == results[1] == results[2]
