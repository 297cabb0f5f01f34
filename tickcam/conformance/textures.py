"""The checks of a mesh back end's textures. Each texel covers several pixels, so no mipmap is read."""

import numpy as np
from scipy.ndimage import map_coordinates

from tickcam.conformance.fixture import (
    COLOR_TOLERANCE,
    FACING,
    RAYS,
    ConformanceCheck,
    WorldFixture,
    interior,
    plane_depth,
    pose,
)
from tickcam.conformance.meshes import draw_opaque
from tickcam.geometry.transforms import Vec3, invert, rotation_facing
from tickcam.render.backend import MeshBackend
from tickcam.scene.world import Material

_TINT = (1.0, 0.8, 0.9, 1.0)
_T_CAMERA_CARD = pose((0.05, 0, 1.2), (25, -30, 10))
_HALF = (0.6, 0.45)
# Of the cube's sides, in the order +x, -x, +y, -y, +z, -z.
_SIDE_COLORS = [(250, 30, 30), (30, 250, 250), (30, 250, 30), (250, 30, 250), (30, 30, 250), (250, 250, 30)]


def _random_pixels() -> np.ndarray:
    """Return (3, 4, 3) RGB."""
    return np.random.default_rng(0).integers(60, 200, (3, 4, 3))


def _bilinear(pixels: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The texture repeats, its first row is at v = 0, and its texels' centres lie at halves."""
    rows, columns, _ = pixels.shape
    at = [v * rows - 0.5, u * columns - 0.5]
    return np.dstack([map_coordinates(each, at, float, 1, "grid-wrap") for each in pixels.transpose(2, 0, 1)])


def _points_on(T_camera_geom: np.ndarray) -> np.ndarray:
    """Return where each pixel's ray meets a frame's xy plane, in that frame."""
    points = RAYS * plane_depth(T_camera_geom)[..., None]
    return (points - T_camera_geom[:3, 3]) @ T_camera_geom[:3, :3]


def _error_within_card(rgb: np.ndarray, expected: np.ndarray, points: np.ndarray) -> float:
    is_inside = (abs(points[..., 0]) < _HALF[0]) & (abs(points[..., 1]) < _HALF[1])
    return abs(rgb - expected * _TINT[:3])[is_inside & interior(is_inside)].max()


def _stored_coordinates(backend: MeshBackend) -> float:
    fixture = WorldFixture()
    pixels = _random_pixels()
    material = Material(rgba=_TINT, texture=fixture.add_texture("2d", pixels[None]))
    uvs = np.array([(-0.2, 0.1), (1.1, 0.1), (1.1, 1.3), (-0.2, 1.3)])
    fixture.add_card(1, _T_CAMERA_CARD, _HALF, uvs=uvs, material=material)
    points = _points_on(_T_CAMERA_CARD)
    u, v = np.moveaxis(uvs[0] + (points[..., :2] / _HALF + 1) / 2 * (uvs[2] - uvs[0]), 2, 0)
    return _error_within_card(draw_opaque(backend, fixture).rgb, _bilinear(pixels, u, v), points)


def _repeating_plane(backend: MeshBackend) -> float:
    fixture = WorldFixture()
    pixels = _random_pixels()
    repeats = (2.0, 1.5)
    material = Material(rgba=_TINT, texture=fixture.add_texture("2d", pixels[None]), texrepeat=repeats)
    T_camera_plane = _T_CAMERA_CARD @ FACING
    fixture.add_geom(1, T_camera_plane, material=material, shape="plane", size=(*_HALF, 1.0))
    points = _points_on(T_camera_plane)
    u, v = np.moveaxis((points[..., :2] / _HALF * (1, -1) + 1) / 2 * repeats, 2, 0)
    return _error_within_card(draw_opaque(backend, fixture).rgb, _bilinear(pixels, u, v), points)


def _corner_on(center: Vec3, sign: int) -> np.ndarray:
    """Return the pose of a box whose corner (sign, sign, sign) points at the camera."""
    T_camera_box = pose(center)
    T_camera_box[:3, :3] = rotation_facing(np.negative(center)) @ rotation_facing(np.full(3, sign)).T
    return T_camera_box


def _cube_sides(backend: MeshBackend) -> float:
    """Two boxes show three sides each. Only the middle of a side is compared, since sides may blend."""
    fixture = WorldFixture()
    colors = np.array(_SIDE_COLORS)
    texture = fixture.add_texture("cube", np.broadcast_to(colors[:, None, None], (6, 8, 8, 3)))
    half_m = 0.25
    T_camera_boxes = [_corner_on((-0.45, -0.1, 1.9), 1), _corner_on((0.6, -0.1, 1.9), -1)]
    for object, T_camera_box in enumerate(T_camera_boxes):
        material = Material(rgba=(1, 1, 1, 1), texture=texture)
        fixture.add_geom(object, T_camera_box, material=material, shape="box", size=(half_m,) * 3)
    rgb = draw_opaque(backend, fixture).rgb
    errors = []
    for T_camera_box in T_camera_boxes:
        T_box_camera = invert(T_camera_box)
        eye = T_box_camera[:3, 3] / half_m
        rays = RAYS @ T_box_camera[:3, :3].T
        for axis in np.flatnonzero(abs(eye) > 1):
            points = eye + rays * ((np.sign(eye[axis]) - eye[axis]) / rays[..., axis, None])
            is_middle = (abs(np.delete(points, axis, axis=2)) < 0.5).all(axis=2)
            side = 2 * axis + (eye[axis] < 0)
            errors.append(abs(rgb[is_middle] - colors[side]).max())
    return max(errors)


CHECKS = tuple(
    ConformanceCheck("textures", claim, COLOR_TOLERANCE, "of 255", measure)
    for claim, measure in (
        ("A mesh's texture follows its coordinates, in perspective", _stored_coordinates),
        ("A plane's texture repeats as its material says", _repeating_plane),
        ("A cube texture has its six sides in place", _cube_sides),
    )
)
