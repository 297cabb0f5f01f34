"""Levels of detail of meshes, against closed forms and brute force, and as both back ends draw them."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.support.backends import shared_backend
from tests.support.robots import at_home
from tests.support.surfaces import (
    TORUS_FACET_M,
    distance_to_torus,
    grid_mesh,
    posed_mesh,
    torus,
    torus_surface,
)
from tests.support.worlds import posed_model
from tickcam.errors import SceneError
from tickcam.render.backend import Overrides, apply_overrides
from tickcam.render.lod import meshes
from tickcam.render.lod.meshes import ERROR_MAX_PX, mesh_levels

# The simplifier measures at a few points of each triangle, and the error between them may be this much more.
BETWEEN_SAMPLES = 1.5


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Levels are built here and now, whatever an earlier run has cached."""
    monkeypatch.setattr("tickcam.render.lod.cache.cache_dir", lambda: tmp_path)


def levels_of(mesh, with_uvs=False):
    posed = posed_mesh(mesh)
    return mesh_levels(posed.assets, posed.world.geoms[0].mesh, with_uvs)


def corners_of(mesh, values="vertices", indices="faces"):
    return mesh[values][mesh[indices]].astype(float)


def samples_of(corners, count=12):
    """Return the same random points of every triangle."""
    return np.random.default_rng(0).dirichlet(np.ones(3), count) @ corners


def area_normals(corners):
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2


def distances_to_triangles(points, corners):
    """By brute force: to a triangle's plane if the point is over it, and otherwise to its nearest edge."""
    offsets = points[:, None, None] - corners
    edges = np.roll(corners, -1, axis=1) - corners
    along = np.clip(np.einsum("ptca,tca->ptc", offsets, edges) / (np.sum(edges**2, -1) + 1e-30), 0, 1)
    to_edges = np.linalg.norm(offsets - along[..., None] * edges, axis=-1).min(axis=-1)
    normals = area_normals(corners)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    is_over = (np.einsum("ptca,tca->ptc", offsets, np.cross(normals[:, None], edges)) > 0).all(axis=-1)
    return np.where(is_over, abs(np.einsum("pta,ta->pt", offsets[:, :, 0], normals)), to_edges).min(axis=1)


def test_a_torus_stays_closed_and_within_each_error():
    mesh = torus()
    levels = levels_of(mesh)
    counts = [len(level.arrays["faces"]) for level in levels]
    assert len(levels) >= 5 and counts[-1] < 200
    assert sum(counts) <= len(mesh["faces"]) / 2
    for error_m, arrays in levels:
        corners = corners_of(arrays)
        worst_m = distance_to_torus(samples_of(corners)).max()
        assert error_m / 2 < worst_m <= BETWEEN_SAMPLES * error_m + TORUS_FACET_M
        starts = list(map(tuple, corners.reshape(-1, 3)))
        ends = list(map(tuple, np.roll(corners, -1, axis=1).reshape(-1, 3)))
        assert Counter(zip(starts, ends, strict=True)) == Counter(zip(ends, starts, strict=True))


def test_a_real_part_stays_within_each_error_both_ways():
    posed = posed_model(*at_home("unitree_go2"))
    parts = {geom.mesh: posed.assets.arrays(geom.mesh) for geom in posed.world.geoms if geom.mesh}
    digest = min(parts, key=lambda digest: len(parts[digest]["faces"]))
    original = corners_of(parts[digest])
    levels = mesh_levels(posed.assets, digest, with_uvs=False)
    assert len(levels) >= 3
    rng = np.random.default_rng(0)
    for error_m, arrays in levels:
        for source, target in [(corners_of(arrays), original), (original, corners_of(arrays))]:
            points = rng.choice(samples_of(source).reshape(-1, 3), 200)
            assert distances_to_triangles(points, target).max() <= BETWEEN_SAMPLES * error_m


def test_a_crease_stays_sharp_and_its_faces_flat():
    def roof(u, v):
        return np.column_stack([u, v, -abs(u - 0.5)]), np.tile((0, 0, 1), (len(u), 1))

    mesh = grid_mesh(roof, 80, 80)
    del mesh["uvs"], mesh["face_uvs"]  # So that faces this steep are lit by their own normals.
    levels = [level for level in levels_of(mesh) if level.error_m < 0.005]
    assert levels
    for _, arrays in levels:
        corners = corners_of(arrays)
        points = samples_of(corners)
        np.testing.assert_allclose(points[..., 2], -abs(points[..., 0] - 0.5), atol=1e-6)
        side = np.sign(corners[..., 0].mean(axis=1) - 0.5)
        expected = np.column_stack([side, 0 * side, abs(side)])[:, None] / np.sqrt(2)
        assert abs(corners_of(arrays, "normals") - expected).max() < 1e-3


def test_a_flat_ring_keeps_both_of_its_borders():
    def ring(u, v):
        radius = 1 - 0.7 * v
        points = np.column_stack([radius * np.cos(2 * np.pi * u), radius * np.sin(2 * np.pi * u), 0 * u])
        return points, np.tile((0, 0, 1), (len(u), 1))

    levels = levels_of(grid_mesh(ring, 256, 20))
    assert len(levels) >= 3
    for error_m, arrays in levels:
        corners = corners_of(arrays)
        assert np.linalg.norm(samples_of(corners), axis=-1).min() > 0.3 - error_m
        area = area_normals(corners)[:, 2]
        assert area.min() >= 0
        assert area.sum() == pytest.approx(np.pi * (1 - 0.3**2), abs=np.pi * error_m)


def test_a_texture_stays_in_place_across_its_seams():
    levels = levels_of(torus(), with_uvs=True)
    assert len(levels) >= 4
    for error_m, arrays in levels:
        uvs = samples_of(corners_of(arrays, "uvs"))
        expected, _ = torus_surface(uvs[..., 0], uvs[..., 1])
        slip_m = np.linalg.norm(samples_of(corners_of(arrays)) - expected, axis=-1)
        # The limit is set where the texture is densest, and it is four times less so round the ring.
        assert slip_m.max() < 4 * BETWEEN_SAMPLES * error_m


def test_small_and_deforming_meshes_have_no_levels():
    assert not levels_of(grid_mesh(torus_surface, 24, 12))
    posed = posed_mesh(torus())
    world, assets = apply_overrides(posed.world, posed.assets, Overrides(meshes={0: torus()}))
    assert not mesh_levels(assets, world.geoms[0].mesh, with_uvs=False)


def test_levels_are_built_once_and_alike_every_time(tmp_path, monkeypatch):
    mesh = grid_mesh(torus_surface, 64, 32)

    def contents():
        return [(error_m, [a.tobytes() for a in arrays.values()]) for error_m, arrays in levels_of(mesh)]

    first = contents()
    monkeypatch.setattr("tickcam.render.lod.cache.cache_dir", lambda: tmp_path / "another machine")
    assert first and contents() == first
    monkeypatch.setattr(meshes, "Simplifier", lambda *_: pytest.fail("The levels were built again."))
    assert contents() == first


@pytest.mark.parametrize("damage", ["one point", "one line", "one shared edge", "random", "doubled"])
def test_a_degenerate_mesh_gives_finite_levels(damage):
    mesh = grid_mesh(torus_surface, 40, 20)
    faces = mesh["faces"]
    mesh |= {
        "one point": {"vertices": 0 * mesh["vertices"]},
        "one line": {"vertices": mesh["vertices"] * np.float32([1, 0, 0])},
        "one shared edge": {"faces": faces * np.int32([0, 0, 1]) + np.int32([0, 1, 0])},
        "random": {"faces": np.random.default_rng(0).permutation(faces.ravel()).reshape(-1, 3)},
        "doubled": {"faces": np.concatenate([faces[:800], faces[:800, ::-1]])},
    }[damage]
    posed = posed_mesh(mesh)
    scene = shared_backend("mesh", "cpu").load(posed.world, posed.assets)
    (image,) = scene.draw(
        [posed.view((0, -3, 1), (0, 0, 0), width=40, height=30, focal=40.0, exact_depth=False)]
    )
    assert (image.opaque.depth > 2.5).all()
    assert all(np.isfinite(array).all() for _, arrays in levels_of(mesh) for array in arrays.values())


def test_a_mesh_that_is_not_finite_is_refused():
    mesh = torus()
    mesh["vertices"][5] = np.nan
    with pytest.raises(SceneError, match="finite"):
        levels_of(mesh)


@pytest.mark.parametrize("name", ["cpu", "pyrender"])
def test_a_camera_that_backs_away_stays_within_a_fraction_of_a_pixel(name):
    posed = posed_mesh(torus())
    scene = shared_backend("mesh", name).load(posed.world, posed.assets)
    y, x = np.mgrid[:120, :160]
    rays = np.dstack([(x - 79.5) / 200, (y - 59.5) / 200, np.ones(x.shape)])
    areas = []
    for distance_m in np.geomspace(1.2, 10, 12):
        eye = distance_m * np.array([0.1, -0.6, 0.79])
        view = posed.view(eye, (0, 0, 0), width=160, height=120, focal=200.0, color=False)
        errors_m = []
        depths = [image.opaque.depth for image in scene.draw([view, replace(view, exact_depth=False)])]
        for depth in depths:
            is_hit = np.isfinite(depth)
            points = (rays[is_hit] * depth[is_hit, None]) @ view.T_world_camera[:3, :3].T + eye
            errors_m.append(distance_to_torus(points).max())
        allowed_m = ERROR_MAX_PX * distance_m / 200
        assert errors_m[0] < TORUS_FACET_M + 1e-5 * distance_m
        assert allowed_m / 8 < errors_m[1] < allowed_m + TORUS_FACET_M
        areas.append([np.isfinite(depth).sum() for depth in depths])
    original, simplified = np.sum(areas, axis=0)
    assert simplified == pytest.approx(original, rel=0.015)
