"""A slow float64 twin of a splat back end: gsplat 1.5.3's arithmetic, and the depth of docs/splats-method.md.

It has no tiles, culling or approximations, and shares no code with any back end.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from tickcam.render.backend import Layer


class TwinFootprints(NamedTuple):
    """One row for each Gaussian whose center is not before the view's clip depth."""

    index: np.ndarray  # In the asset.
    pixels: np.ndarray
    depths: np.ndarray
    conics: np.ndarray
    compensations: np.ndarray
    radii: np.ndarray  # Along x and y, at 3.33 standard deviations.
    opacities: np.ndarray
    colors: np.ndarray
    planes: np.ndarray  # Inverse depth is planes . (x / z, y / z, 1).
    extents: np.ndarray
    objects: np.ndarray


def harmonics(sh, directions):
    """Sum (N, K, 3) coefficients over real spherical harmonics, made from SciPy's complex ones."""
    x, y, z = directions.T
    polar = np.arctan2(np.hypot(x, y), z)
    azimuth = np.arctan2(y, x)
    total = np.zeros((len(sh), 3))
    for term in range(sh.shape[1]):
        degree = int(term**0.5)
        order = term - degree * (degree + 1)
        value = sph_harm_y(degree, abs(order), polar, azimuth)
        total += sh[:, term] * ((value.imag if order < 0 else value.real) * 2 ** (bool(order) / 2))[:, None]
    return total


def project(cloud, splat, view):
    T_entity_asset = np.eye(4)
    T_entity_asset[:3, :3] = Rotation.from_quat(splat.quat_wxyz, scalar_first=True).as_matrix()
    T_entity_asset[:3, 3] = splat.pos
    T_camera_asset = np.linalg.inv(view.T_world_camera) @ view.T_world_entities[splat.entity] @ T_entity_asset
    R_camera_asset = T_camera_asset[:3, :3]
    means = splat.scale * cloud["means"].astype(float) @ R_camera_asset.T + T_camera_asset[:3, 3]
    index = np.flatnonzero(means[:, 2] >= view.clip_m)
    quats, scales, opacities, sh = (
        cloud[name][index].astype(float) for name in ("quats_wxyz", "scales", "opacities", "sh")
    )
    means = means[index]
    scales = scales * splat.scale
    axes = R_camera_asset @ Rotation.from_quat(quats, scalar_first=True).as_matrix()
    covariances = axes * scales[:, None] ** 2 @ axes.swapaxes(-1, -2)

    focal = np.array([view.fx, view.fy])
    size = np.array([view.width, view.height])
    center = np.array([view.cx, view.cy]) + 0.5  # gsplat's pixel centres lie on halves.
    z = means[:, 2:]
    slants = np.clip(means[:, :2] / z, -(center + 0.15 * size) / focal, (1.15 * size - center) / focal)
    jacobians = np.concatenate([np.broadcast_to(np.eye(2), (len(z), 2, 2)), -slants[..., None]], axis=2)
    jacobians *= (focal / z)[..., None]
    unfiltered = jacobians @ covariances @ jacobians.swapaxes(-1, -2)
    filtered = unfiltered + 0.3 * np.eye(2)
    compensations = np.sqrt(np.maximum(np.linalg.det(unfiltered) / np.linalg.det(filtered), 0))

    thick = np.maximum(scales, 1e-3 * scales.max(axis=1, keepdims=True) + 1e-100)
    normals = np.einsum("nij,nj,nkj,nk->ni", axes, thick**-2, axes, means)
    return TwinFootprints(
        index=index,
        pixels=focal * means[:, :2] / z + center - 0.5,
        depths=z[:, 0],
        conics=np.linalg.inv(filtered).reshape(-1, 4)[:, [0, 1, 3]],
        compensations=compensations,
        radii=np.ceil(3.33 * np.sqrt(np.diagonal(filtered, axis1=1, axis2=2))),
        opacities=opacities * compensations if splat.antialiased else opacities,
        colors=np.maximum(harmonics(sh, means @ R_camera_asset) + 0.5, 0) * splat.tint,
        planes=normals / np.sum(normals * means, axis=1, keepdims=True),
        extents=4 * np.sqrt(covariances[:, 2, 2]),
        objects=np.full(len(z), splat.object),
    )


@numba.njit(error_model="numpy")
def _blend(
    footprints, order, columns, rows, rays_x, rays_y, clip_m, behind, rgb, transmittance, depth, objects
):
    stopped = np.zeros(transmittance.shape, np.bool_)
    for n in order:
        u = footprints.pixels[n, 0]
        v = footprints.pixels[n, 1]
        rx = footprints.radii[n, 0]
        ry = footprints.radii[n, 1]
        a, b, c = footprints.conics[n, 0], footprints.conics[n, 1], footprints.conics[n, 2]
        far = footprints.depths[n] + footprints.extents[n]
        near = max(footprints.depths[n] - footprints.extents[n], clip_m)
        first = np.searchsorted(columns, u - rx)
        stop = np.searchsorted(columns, u + rx)
        for i in range(np.searchsorted(rows, v - ry), np.searchsorted(rows, v + ry)):
            for j in range(first, stop):
                dx, dy = u - columns[j], v - rows[i]
                sigma = (a * dx * dx + c * dy * dy) / 2 + b * dx * dy
                if stopped[i, j] or not 0 <= sigma < 6:  # Past 6, no opacity reaches 1 / 255.
                    continue
                alpha = min(0.999, footprints.opacities[n] * np.exp(-sigma))
                inverse = (
                    footprints.planes[n, 0] * rays_x[j]
                    + footprints.planes[n, 1] * rays_y[i]
                    + footprints.planes[n, 2]
                )
                z = 1 / min(max(inverse, 1 / far), 1 / near)
                if alpha < 1 / 255 or not z < behind[i, j]:
                    continue
                after = transmittance[i, j] * (1 - alpha)
                if transmittance[i, j] > 0.5 >= after:
                    depth[i, j] = z
                    objects[i, j] = footprints.objects[n]
                if after <= 1e-4:
                    stopped[i, j] = True
                    continue
                for channel in range(3):
                    rgb[i, j, channel] += footprints.colors[n, channel] * alpha * transmittance[i, j]
                transmittance[i, j] = after


def draw(world, assets, view, behind):
    """Return the layer that a back end should, with colour as float64 levels, not rounded."""
    parts = [project(assets.arrays(splat.asset), splat, view) for splat in world.splats]
    footprints = TwinFootprints(
        *(np.ascontiguousarray(np.concatenate(field)) for field in zip(*parts, strict=True))
    )
    order = np.argsort(footprints.depths.astype(np.float32), kind="stable")  # gsplat's keys are float32.
    left, top, width, height = view.rect
    columns = left + np.arange(width, dtype=float)
    rows = top + np.arange(height, dtype=float)
    rays = (columns - view.cx) / view.fx, (rows - view.cy) / view.fy
    rgb = np.zeros((height, width, 3))
    transmittance = np.ones((height, width))
    depth = behind.depth.astype(float)
    objects = behind.objects.copy()
    _blend(
        footprints, order, columns, rows, *rays, view.clip_m, behind.depth, rgb, transmittance, depth, objects
    )
    return Layer(
        rgb=np.minimum(255 * rgb + transmittance[..., None] * behind.rgb, 255), depth=depth, objects=objects
    )


def psnr(levels, other):
    return 10 * np.log10(255**2 / max(np.mean((levels.astype(float) - other) ** 2), 1e-12))
