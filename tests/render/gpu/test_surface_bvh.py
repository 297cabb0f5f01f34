"""Queries on a torus, against its closed form and the CPU's queries."""

import numpy as np
import pytest

pytest.importorskip("triton")

import torch
import triton.language as tl

from tests.support.interpreter import InterpretedDevice
from tests.support.surfaces import TORUS_FACET_M, distance_to_torus, torus
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import program_items
from tickcam.render.gpu.surface import bvh
from tickcam.render.gpu.vectors import load_vec3, store_vec3
from tickcam.render.lighting import mesh_queries
from tickcam.render.rays.mesh_bvh import build_mesh
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat

SCALE = 2.0
TORUS = build_mesh(torus())


@gpu_kernel
def cast_rays(count: int, meshes, mesh_count: int, T_mesh_eyes, rays, hits, BLOCK: tl.constexpr):
    ray, exists = program_items(count, BLOCK)
    origin, direction = load_vec3(rays + 6 * ray), load_vec3(rays + 6 * ray + 3)
    distance_m, normal = bvh.first_hit_on_any(meshes, mesh_count, T_mesh_eyes, origin, direction, 1.0, exists)
    tl.store(hits + 4 * ray, distance_m, exists)
    store_vec3(hits + 4 * ray + 1, normal, exists)


@gpu_kernel
def find_points(count: int, meshes, points, found, BLOCK: tl.constexpr):
    point, exists = program_items(count, BLOCK)
    distance_m, offset, normal = bvh.closest_point(meshes, 1, load_vec3(points + 3 * point), 0.1, exists)
    tl.store(found + 7 * point, distance_m, exists)
    store_vec3(found + 7 * point + 1, offset, exists)
    store_vec3(found + 7 * point + 4, normal, exists)


@pytest.fixture(autouse=True)
def torus_for_a_surface(monkeypatch):
    monkeypatch.setattr(bvh, "surface_bvh", lambda _, digest: TORUS if digest == "torus" else None)


def placed(device, *names):
    splats = [PlacedSplat(object=0, entity=0, asset=name, scale=SCALE) for name in names]
    return bvh.GpuBvhs(device, splats, Assets(None))


def hits_of(device, rays, T_mesh_eyes):
    meshes = placed(device, "torus", "empty", "torus")
    hits = device.empty((len(rays), 4), torch.float32)
    inputs = device.constant(np.float32(T_mesh_eyes)), device.constant(rays)
    device.launch(cast_rays, len(rays), meshes.tables, meshes.count, *inputs, hits, **bvh.QUERY_LAUNCH)
    return hits.numpy()


def test_rays_hit_what_the_cpus_hit_whatever_the_block():
    rays = np.random.default_rng(0).uniform(-0.7, 0.7, (400, 6)).astype(np.float32)
    rays[:30, 3:] = np.tile(np.eye(3), (10, 1))
    rays[30] = np.nan
    T_mesh_eyes = np.array([np.eye(4)[:3], np.eye(4)[:3], [[0, 1, 0, 0.1], [0, 0, 1, 0], [1, 0, 0, 0.2]]])
    hits = hits_of(InterpretedDevice(), rays, T_mesh_eyes)

    row = mesh_queries.placed_mesh_row(TORUS, 0, (0, 0, 0, 1, 0, 0, 0), SCALE)
    (mesh,) = np.array([row], mesh_queries.PLACED_MESH)
    expected = np.full((len(rays), 4), np.inf)
    for n in np.flatnonzero(np.isfinite(rays[:, 0])):
        for T in np.float32(T_mesh_eyes[::2]):
            origin, direction = T[:, :3] @ rays[n, :3] + T[:, 3], T[:, :3] @ rays[n, 3:]
            hit = mesh_queries.first_hit(mesh, tuple(origin), tuple(direction), np.float32(1))
            if hit.distance_m < expected[n, 0]:
                expected[n] = hit.distance_m, *(hit.normal @ T[:, :3])
    is_hit = np.isfinite(expected[:, 0])
    assert 100 < is_hit.sum() < 300
    np.testing.assert_allclose(hits[:, 0], expected[:, 0], atol=1e-5)
    np.testing.assert_allclose(hits[is_hit, 1:], expected[is_hit, 1:], atol=1e-8)
    np.testing.assert_array_equal(hits_of(InterpretedDevice(), rays[40:43], T_mesh_eyes), hits[40:43])


def test_closest_points_lie_on_the_torus():
    device = InterpretedDevice()
    points = np.float32(np.random.default_rng(1).uniform(-1, 1, (300, 3)) * (0.9, 0.9, 0.3))
    meshes = placed(device, "empty", "torus")
    found = device.empty((len(points), 7), torch.float32)
    device.launch(find_points, len(points), meshes.tables, device.constant(points), found, **bvh.QUERY_LAUNCH)

    expected_m = SCALE * distance_to_torus(points / SCALE)
    is_near = expected_m < 0.1
    assert 50 < is_near.sum() < 250
    np.testing.assert_array_equal(np.isfinite(found[:, 0].numpy()), is_near)
    distances_m, offsets, normals = np.split(found.numpy()[is_near], [1, 4], axis=1)
    np.testing.assert_allclose(distances_m[:, 0], expected_m[is_near], atol=SCALE * TORUS_FACET_M)
    assert distance_to_torus((points[is_near] - offsets) / SCALE).max() < TORUS_FACET_M
    np.testing.assert_allclose(abs((offsets * normals).sum(axis=1)), distances_m[:, 0], rtol=0.01)
