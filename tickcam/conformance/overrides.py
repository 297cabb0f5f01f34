"""Checks for a back end that sets `supports_overrides`: it must give the bytes of `apply_overrides`.

Each check loads a world once, draws several environments from it, and returns the number of pixels that
differ from loading each environment's world afresh.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from tickcam.conformance import meshes, splats
from tickcam.conformance.fixture import VIEW, ConformanceCheck, pose
from tickcam.conformance.invariants import count_differing_pixels
from tickcam.render.backend import MeshBackend, MeshScene, Overrides, SplatBackend, View, apply_overrides
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import Light, World

# Draws views of a loaded scene, and flattens each result into arrays of one value or vector per pixel.
_DrawScene = Callable[[Any, Sequence[View]], list[list[np.ndarray]]]

_GRID_CELLS = 6  # Along a side of a deforming mesh, as it is loaded.


def _differences_from_fresh_loads(
    backend: Any, draw: _DrawScene, world: World, assets: Assets, environments: Sequence[Overrides]
) -> int:
    """Draw the environments, and one with no overrides: in one batch, then singly in reverse order."""
    scene = backend.load(world, assets)
    views = []
    expected = []
    for overrides in (environments[0], None, *environments[1:]):
        fresh = apply_overrides(world, assets, overrides or Overrides())
        views.append(dataclasses.replace(VIEW, overrides=overrides))
        expected += draw(backend.load(*fresh), [VIEW])
    # The first environment comes again, after the others have been drawn.
    batch = draw(scene, [*views, views[0]])
    differences = sum(map(count_differing_pixels, batch, [*expected, expected[0]]))
    for view, arrays in zip(reversed(views), reversed(expected), strict=True):
        differences += count_differing_pixels(draw(scene, [view])[0], arrays)
    return differences


def _draw_meshes(scene: MeshScene, views: Sequence[View]) -> list[list[np.ndarray]]:
    """Edges are compared too, as an image of their shares, since all views here have one rectangle."""
    results = []
    for image in meshes.draw_checked(scene, views):
        shares = np.zeros((*image.opaque.depth.shape, 4), np.uint8)
        if image.edges is not None:
            shares.reshape(-1, 4)[image.edges.pixels] = image.edges.shares
        results.append([*meshes.image_arrays(image), shares])
    return results


def _random_vector(rng: np.random.Generator, low: float, high: float) -> tuple[float, float, float]:
    x, y, z = rng.uniform(low, high, 3).tolist()
    return x, y, z


def _random_lights(rng: np.random.Generator) -> tuple[Light, ...]:
    """Return one light of each kind, near the camera and shining roughly along its axis."""
    lights = []
    for kind in ("head", "directional", "spot", "point"):
        T_world_light = VIEW.T_world_camera @ pose(rng.uniform(-0.5, 0.5, 3), rng.uniform(-20, 20, 3))
        light = Light(
            kind=kind,
            pos=tuple(T_world_light[:3, 3].tolist()),
            direction=tuple(T_world_light[:3, 2].tolist()),
            ambient=_random_vector(rng, 0, 0.1),
            diffuse=_random_vector(rng, 0, 0.3),
            specular=_random_vector(rng, 0, 0.3),
        )
        lights.append(light)
    return tuple(lights)


def _random_colors(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return (count, 4) RGBA values, of which about a third are see-through."""
    return np.column_stack([rng.random((count, 3)), rng.choice([0.4, 1.0, 1.0], count)])


def _random_grid(rng: np.random.Generator, cells: int, half_m: float) -> Arrays:
    """Return a bumpy square mesh that faces -z. With 0 cells it is empty."""
    side = cells + 1 if cells else 0
    y, x = np.meshgrid(*[np.linspace(-half_m, half_m, side)] * 2, indexing="ij")
    vertices = np.column_stack([x.ravel(), y.ravel(), rng.uniform(-0.1, 0.1, side**2)])
    normals = rng.normal((0, 0, -1), 0.2, (side**2, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.add(corners, (0, side + 1, 1, 0, side, side + 1)).reshape(-1, 3).astype(np.int32)
    return {
        "vertices": vertices.astype(np.float32),
        "normals": normals.astype(np.float32),
        "faces": faces,
        "face_normals": faces,
    }


def _mesh_world(rng: np.random.Generator) -> tuple[World, Assets]:
    """Return lit clutter. Its last two geoms, one opaque and one see-through, are meshes to deform."""
    fixture = meshes.cluttered_world(0)
    for object, x_m, alpha in ((20, -0.3, 1.0), (21, 0.3, 0.5)):
        mesh = _random_grid(rng, _GRID_CELLS, 0.15)
        rgba = (0.9, 0.6, 0.3, alpha)
        fixture.add_mesh(object, pose((x_m, 0, 1.1)), mesh, size=(0.0, 0.0, 0.0), rgba=rgba, entity=0)
    world, assets = fixture.build()
    return replace(world, lights=_random_lights(rng)), assets


def _random_shapes(rng: np.random.Generator, world: World, cells: tuple[int, int]) -> dict[int, Arrays]:
    """Return new shapes for the last two geoms. They reach beyond the bounds of the loaded ones."""
    first = len(world.geoms) - 2
    return {first + n: _random_grid(rng, count, rng.uniform(0.2, 0.35)) for n, count in enumerate(cells)}


def _colors(backend: MeshBackend) -> float:
    rng = np.random.default_rng(0)
    world, assets = _mesh_world(rng)
    environments = [Overrides(geom_rgba=_random_colors(rng, len(world.geoms))) for _ in range(3)]
    return _differences_from_fresh_loads(backend, _draw_meshes, world, assets, environments)


def _lights(backend: MeshBackend) -> float:
    rng = np.random.default_rng(0)
    world, assets = _mesh_world(rng)
    environments = [Overrides(lights=_random_lights(rng)) for _ in range(2)]
    return _differences_from_fresh_loads(backend, _draw_meshes, world, assets, environments)


def _deforming_meshes(backend: MeshBackend) -> float:
    rng = np.random.default_rng(0)
    world, assets = _mesh_world(rng)
    topologies = [(_GRID_CELLS, _GRID_CELLS), (_GRID_CELLS, _GRID_CELLS), (9, 0), (0, 2)]
    environments = [Overrides(meshes=_random_shapes(rng, world, cells)) for cells in topologies]
    return _differences_from_fresh_loads(backend, _draw_meshes, world, assets, environments)


def _all_at_once(backend: MeshBackend) -> float:
    rng = np.random.default_rng(0)
    world, assets = _mesh_world(rng)
    environments = [
        Overrides(
            geom_rgba=_random_colors(rng, len(world.geoms)),
            lights=_random_lights(rng),
            meshes=_random_shapes(rng, world, (_GRID_CELLS, 3)),
        )
        for _ in range(2)
    ]
    return _differences_from_fresh_loads(backend, _draw_meshes, world, assets, environments)


def _tints(backend: SplatBackend) -> float:
    rng = np.random.default_rng(0)
    world, assets = splats.cluttered_world(0).build()
    # The world has tints of its own, which an override must replace and not multiply.
    world = replace(world, splats=tuple(replace(splat, tint=(0.9, 0.6, 0.8)) for splat in world.splats))
    environments = [Overrides(splat_tints=rng.uniform(0.2, 1.5, (len(world.splats), 3))) for _ in range(2)]
    return _differences_from_fresh_loads(backend, splats.draw_arrays, world, assets, environments)


MESH_CHECKS = (
    ConformanceCheck("overrides", "Each environment has its own colours and alphas", 0, "pixels", _colors),
    ConformanceCheck("overrides", "Each environment has its own lights", 0, "pixels", _lights),
    ConformanceCheck(
        "overrides", "Meshes deform, change topology and vanish", 0, "pixels", _deforming_meshes
    ),
    ConformanceCheck("overrides", "Colours, lights and meshes change together", 0, "pixels", _all_at_once),
)
SPLAT_CHECKS = (ConformanceCheck("overrides", "Each environment has its own tints", 0, "pixels", _tints),)
