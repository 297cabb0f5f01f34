"""Environment maps on the GPU, against the CPU's and against the closed form of a mirror in a box."""

import numpy as np
import pytest

pytest.importorskip("triton")

import torch
import triton.language as tl
from msgspec.structs import replace

from benchmarks.stub_device import stub_device
from tests.support.interpreter import InterpretedDevice, staged_views
from tests.support.lighting import model_of, wall
from tests.support.splat_scenes import joined
from tests.support.worlds import posed_clouds, posed_model
from tickcam.errors import GpuMemoryError
from tickcam.render.backend import Overrides
from tickcam.render.gpu import vectors
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import program_items
from tickcam.render.gpu.lighting import reflections
from tickcam.render.lighting.ambient import AmbientLight
from tickcam.render.lighting.reflections import Reflections

HALF_M = 0.3
# By axis, and then the side: negative, positive.
WALLS = np.array([[(8, 1, 1), (1, 8, 1)], [(1, 1, 8), (8, 8, 1)], [(1, 7, 7), (7, 1, 7)]]) / 10
SIDES = [wall(axis, (2 * side - 1) * HALF_M, WALLS[axis, side], HALF_M) for axis, side in np.ndindex(3, 2)]
CLOUDS = posed_clouds(joined(*SIDES), joined(*SIDES[:5]), wall(1, -0.15, (1, 1, 1), 0.1))
CLOSED_ROOM, OPEN_ROOM, SCREEN = CLOUDS.world.splats
EYE = (0.1, -0.25, 0.1)


def balls_among(splats, roughnesses):
    """Return a row of balls, each on a body of its own. Those with a roughness are metal."""
    places = np.linspace(0, 0.15, len(roughnesses))
    posed = posed_model(model_of("".join(f'<body pos="{x} 0 0"><geom size=".02"/></body>' for x in places)))
    plain = posed.world.materials[0]
    materials = [
        plain if each is None else replace(plain, metallic=1.0, roughness=each) for each in roughnesses
    ]
    geoms = [replace(geom, material=n) for n, geom in enumerate(posed.world.geoms)]
    splats = [replace(splat, object=n) for n, splat in enumerate(splats, len(geoms))]
    posed.world = replace(posed.world, geoms=tuple(geoms), materials=tuple(materials), splats=tuple(splats))
    posed.assets = CLOUDS.assets
    return posed


def view_of(posed, target=(0.07, 0, 0), **changes):
    return posed.view(EYE, target, **{"width": 84, "height": 84, "focal": 60.0} | changes)


def traced(device, posed, views, stage=None):
    stage = stage or reflections.load_reflections(device, posed.world, posed.assets)
    gpu_views, staging = staged_views(device, posed.world, views)
    ambient = AmbientLight(posed.world, posed.assets).for_batch(gpu_views.host)
    plan = stage.plan(gpu_views, staging, ambient)
    staging.send()
    plan.trace()
    return plan, gpu_views.host, ambient


def environment_of(maps, view, geom):
    side = maps.sides[view, geom]
    return maps.texels[maps.first_texels[view, geom] :][: side * side].numpy().reshape(side, side, 3)


def test_the_maps_of_a_batch_are_the_cpus():
    turned = replace(OPEN_ROOM, quat_wxyz=(0.9, 0.1, 0.2, 0.37), pos=(0.02, 0, 0.03), scale=1.1)
    posed = balls_among([turned, replace(SCREEN, tint=(1, 0.5, 0.2))], [0.42, None, 0.1, 0.5])
    posed.world = replace(posed.world, ambient_gain=0.8)
    first = view_of(posed)
    same_instant = {"T_world_entities": first.T_world_entities}
    views = [
        first,
        view_of(posed, target=(0.3, 0, 0), **same_instant),  # It sees only some of the balls.
        view_of(posed, focal=130.0, **same_instant),
        view_of(posed, color=False),
        view_of(posed, target=(0.1, -1, 0.1)),
    ]
    posed.poses[1:, 2] = -0.1
    views.append(view_of(posed, overrides=Overrides(splat_tints=np.array([(0.5, 1, 0.7), (1, 1, 1)]))))
    plan, batch, ambient = traced(InterpretedDevice(), posed, views)

    expected = Reflections(posed.world, posed.assets).for_batch(batch, ambient)
    assert [len(each) for each in expected] == [3, 2, 3, 0, 0, 3]
    assert [np.flatnonzero(row).tolist() for row in plan.maps.weights] == [list(each) for each in expected]
    for view, by_geom in enumerate(expected):
        for geom, reflection in by_geom.items():
            assert plan.maps.weights[view, geom] == np.float32(reflection.weight)
            errors = environment_of(plan.maps, view, geom) - reflection.environment
            assert reflection.environment.std() > 0.1
            assert np.sqrt(np.mean(errors**2)) < 10 ** (-60 / 20)
    np.testing.assert_array_equal(plan.maps.first_texels[0, 2:], plan.maps.first_texels[1, 2:])


@gpu_kernel
def reflect(count: int, tables, geoms, base, rays, normals, results, BLOCK: tl.constexpr):
    item, exists = program_items(count, BLOCK)
    geom = tl.load(geoms + item)
    ray, normal = vectors.load_vec3(rays + 3 * item), vectors.load_vec3(normals + 3 * item)
    color = vectors.load_vec3(base)
    weight, rgb = reflections.reflected_light(tables, 1, geom, color, ray, normal, geom >= 0)
    vectors.store_vec3(results + 4 * item, rgb, exists)
    tl.store(results + 4 * item + 3, weight, exists)


def reflected(device, plan, geoms, base, rays, normals):
    results = device.empty((len(geoms), 4), torch.float32)
    floats = (device.constant(np.float32(each)) for each in (base, rays, normals))
    device.launch(reflect, len(geoms), plan.tables, device.constant(np.int32(geoms)), *floats, results)
    return results.numpy()


def test_a_mirror_shows_each_wall_by_its_color_and_fresnel():
    posed = balls_among([CLOSED_ROOM], [0.0, None])
    views = [view_of(posed, color=False), view_of(posed, target=(0, 0, 0), focal=200.0)]
    device = InterpretedDevice()
    plan, _, _ = traced(device, posed, views)
    rays, normals = np.random.default_rng(0).standard_normal((2, 3000, 3))
    rays, normals = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (rays, normals))
    geoms = np.resize([0, 0, 0, 1, -1], len(rays))
    base = np.array([1, 0.7, 0.2])
    results = reflected(device, plan, geoms, base, rays, normals)

    cosines = np.sum(rays * normals, axis=1, keepdims=True)
    mirrored = (rays - 2 * cosines * normals) @ views[1].T_world_camera[:3, :3].T
    axes = np.abs(mirrored).argmax(axis=1)
    colors = WALLS[axes, (mirrored[np.arange(len(axes)), axes] > 0).astype(int)]
    _, second, longest = np.sort(np.abs(mirrored)).T
    is_clear = (geoms == 0) & (second < 0.7 * longest)  # Corners are blurred by a voxel and a texel.
    assert len(np.unique(colors[is_clear], axis=0)) == 6
    expected = (base + (1 - base) * (1 - np.abs(cosines)) ** 5) * colors
    np.testing.assert_allclose(results[is_clear, :3], expected[is_clear], atol=0.02)
    np.testing.assert_allclose(results[geoms == 0, 3], 0.999)
    assert not results[geoms != 0].any()


def test_a_map_depends_on_neither_the_batch_nor_the_block():
    posed = balls_among([OPEN_ROOM], [0.42])
    view = view_of(posed)
    posed.poses[1, 0] = 0.1
    together, _, _ = traced(InterpretedDevice(), posed, [view_of(posed), view])
    alone, _, _ = traced(InterpretedDevice(block_max=128), posed, [view])
    np.testing.assert_array_equal(environment_of(together.maps, 1, 0), environment_of(alone.maps, 0, 0))
    assert (environment_of(together.maps, 0, 0) != environment_of(alone.maps, 0, 0)).any()


def test_loading_compiles_all_and_metal_out_of_view_launches_nothing():
    posed = balls_among([OPEN_ROOM], [0.42, 0.5])
    with stub_device() as device:
        stage = reflections.load_reflections(device, posed.world, posed.assets)
        assert [len(variants) for variants in device.compiled.values()] == [1, 1]
        device.counts.clear()
        plan, _, _ = traced(device, posed, [view_of(posed, target=(0.1, -1, 0.1))], stage)
        assert plan.maps is None
        assert not device.counts["launch"]
        traced(device, posed, [view_of(posed) for _ in range(5)], stage)
        assert device.counts["launch"] == 2
        assert [len(variants) for variants in device.compiled.values()] == [1, 1]


def test_a_batch_with_too_many_texels_is_refused_so_that_it_may_be_split(monkeypatch):
    posed = balls_among([OPEN_ROOM], [0.42])
    monkeypatch.setattr(reflections, "_TEXELS_MAX", 300)
    with pytest.raises(GpuMemoryError, match="need 512 texels"):
        traced(InterpretedDevice(), posed, [view_of(posed), view_of(posed)])


def test_nothing_is_loaded_without_metal_or_without_a_splat():
    for posed in (balls_among([OPEN_ROOM], [None]), balls_among([], [0.2])):
        assert reflections.load_reflections(InterpretedDevice(), posed.world, posed.assets) is None
