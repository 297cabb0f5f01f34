"""MuJoCo's lights, and the simplest of its textures: no mipmaps, and no 2D texture around a solid."""

import numpy as np
from scipy.ndimage import map_coordinates

from tickcam.conformance import Assets, View


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def primitive_normals(geom, points: np.ndarray) -> np.ndarray:
    """Return the normals, of any length, at points on a primitive. Both are in the geom's frame."""
    radius, half_length, _ = geom.size
    if geom.shape == "plane":
        return np.array([0.0, 0.0, 1.0])
    if geom.shape == "box":
        return np.sign(points) * np.eye(3)[abs(points / geom.size).argmax(axis=1)]
    if geom.shape == "ellipsoid":
        return points / np.square(geom.size)
    if geom.shape == "cylinder":
        is_cap = abs(points[:, 2:]) / half_length > np.hypot(points[:, :1], points[:, 1:2]) / radius
        return points * np.where(is_cap, (0, 0, 1), (1, 1, 0))
    axis_end = np.array([0, 0, half_length if geom.shape == "capsule" else 0])
    return points - np.clip(points, -axis_end, axis_end)


def lit_color(view: View, lights, material, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return Blinn-Phong colours for points and normals in the camera's frame."""
    T_camera_world = np.linalg.inv(view.T_world_camera)
    normals = np.broadcast_to(unit(normals), points.shape)
    albedo = np.array(material.rgba[:3])
    color = np.zeros_like(points) + material.emission * albedo
    for light in lights:
        T = T_camera_world @ view.T_world_entities[light.entity]
        is_head = light.kind == "head"
        direction = T_camera_world[:3, :3] @ view.headlight_world if is_head else T[:3, :3] @ light.direction
        to_light = -unit(direction)
        strength = 1.0
        if light.kind in ("point", "spot"):
            offsets = T[:3, :3] @ light.pos + T[:3, 3] - points
            to_light = unit(offsets)
            strength = 1 / np.polyval(light.attenuation[::-1], np.linalg.norm(offsets, axis=1, keepdims=True))
        if light.kind == "spot":
            on_axis = -to_light @ unit(direction)[:, None]
            strength *= (on_axis >= np.cos(np.radians(light.cutoff_deg))) * abs(on_axis) ** light.exponent
        cosine = np.sum(normals * to_light, axis=1, keepdims=True)
        halfway = np.sum(normals * unit(to_light - unit(points)), axis=1, keepdims=True)
        highlight = (cosine > 0) * material.specular * np.maximum(halfway, 0) ** (128 * material.shininess)
        color += strength * albedo * (light.ambient + np.maximum(cosine, 0) * light.diffuse)
        color += strength * highlight * light.specular
    return np.minimum(color, 1)


def texture_color(assets: Assets, geom, material, points: np.ndarray, uvs: np.ndarray | None) -> np.ndarray:
    """Return the texture's colours at points in the geom's frame; white where there is none."""
    if material.texture is None:
        return np.ones(3)
    faces = assets.arrays(material.texture.asset)["pixels"][..., :3]
    if material.texture.kind == "cube":
        return cube_color(faces, points / geom.size if geom.shape == "box" else points) / 255
    if geom.shape == "plane":
        halves = np.where(geom.size[:2], geom.size[:2], 1)
        uvs = (points[:, :2] / halves * (1, -1) + 1) / 2
    if uvs is None:
        return np.ones(3)
    texels = (uvs * material.texrepeat)[:, ::-1] * faces.shape[1:3] - 0.5
    channels = faces[0].transpose(2, 0, 1)
    return np.transpose([map_coordinates(each, texels.T, float, 1, "grid-wrap") for each in channels]) / 255


def cube_color(faces: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the nearest texel of OpenGL's cube map."""
    x, y, z = (directions / abs(directions).max(axis=1, keepdims=True)).T
    side = np.argmax([x, -x, y, -y, z, -z], axis=0)
    across = np.choose(side, [-z, z, x, x, x, -x])
    down = np.choose(side, [-y, -y, z, -z, -y, -y])
    size = faces.shape[1]
    rows, columns = np.minimum((np.array([down, across]) + 1) / 2 * size, size - 1).astype(int)
    return faces[side % len(faces), rows, columns]
