"""Finely tessellated meshes whose shapes have closed forms, and worlds of them."""

import numpy as np

from tests.support.worlds import PosedWorld
from tickcam.scene.assets import Asset, Assets
from tickcam.scene.world import Geom, Material, World

TORUS_RADII_M = 0.3, 0.1
WHITE = Material(rgba=(1, 1, 1, 1), emission=1, specular=0)


def grid_mesh(surface, columns, rows):
    """Tessellate `surface(u, v)`, which returns points and normals over the unit square.

    Points are rounded, so that those on both sides of a seam are equal.
    """
    uvs = np.stack(np.meshgrid(np.linspace(0, 1, columns + 1), np.linspace(0, 1, rows + 1)), -1).reshape(
        -1, 2
    )
    points, normals = surface(*uvs.T)
    cells = np.arange(len(uvs)).reshape(rows + 1, columns + 1)[:-1, :-1].reshape(-1, 1)
    faces = np.int32(cells + np.array([0, 1, columns + 2, 0, columns + 2, columns + 1])).reshape(-1, 3)
    mesh = {"vertices": np.float32(points.round(6)), "normals": np.float32(normals), "uvs": np.float32(uvs)}
    return mesh | {"faces": faces, "face_normals": faces, "face_uvs": faces}


def torus_surface(u, v):
    outward = np.stack([np.cos(2 * np.pi * u), np.sin(2 * np.pi * u), 0 * u], -1)
    normals = outward * np.cos(2 * np.pi * v)[..., None] + np.sin(2 * np.pi * v)[..., None] * (0, 0, 1)
    return TORUS_RADII_M[0] * outward + TORUS_RADII_M[1] * normals, normals


def torus():
    """Its faces are within TORUS_FACET_M of the true shape."""
    return grid_mesh(torus_surface, 192, 96)


TORUS_FACET_M = 0.4 * (1 - np.cos(np.pi / 192)) + 0.1 * (1 - np.cos(np.pi / 96)) + 2e-6


def distance_to_torus(points):
    from_ring = np.hypot(np.hypot(points[..., 0], points[..., 1]) - TORUS_RADII_M[0], points[..., 2])
    return abs(from_ring - TORUS_RADII_M[1])


def posed_mesh(mesh, material=WHITE):
    asset = Asset.of(mesh)
    geom = Geom(object=0, entity=0, shape="mesh", size=(1, 1, 1), mesh=asset.digest)
    world = World(geoms=(geom,), materials=(material,))
    return PosedWorld(world, Assets(lambda _: asset.content), np.array([[0, 0, 0, 1.0, 0, 0, 0]]))
