"""Blends one Gaussian at a time over the whole rectangle, with harmonics up to degree 3."""

import numpy as np

from tickcam.conformance import Assets, Layer, View, World
from tickcam_plain.geometry import pose_in_camera, rays_of, rotation_of


class PlainSplats:
    version = "2"
    hardware = "NumPy"

    def load(self, world: World, assets: Assets) -> "Scene":
        return Scene(world, assets)


class Scene:
    def __init__(self, world: World, assets: Assets) -> None:
        self.splats = [(splat, assets.arrays(splat.asset)) for splat in world.splats]

    def draw(self, views: list[View], behind: list[Layer]) -> list[Layer]:
        return [self.draw_view(view, layer) for view, layer in zip(views, behind, strict=True)]

    def draw_view(self, view: View, layer: Layer) -> Layer:
        rays, mesh_depth = rays_of(view), layer.depth.copy()
        rgb, light = np.zeros(rays.shape), np.ones(rays.shape[:2])
        for mean, axes, opacity, color, object in sorted(self.gaussians(view), key=lambda each: each[0][2]):
            depth = depth_of(mean, axes, rays, view)
            alpha = opacity * footprint(mean, axes, rays, view) * (depth < mesh_depth)
            is_surface = (light > 0.5) & (light * (1 - alpha) <= 0.5)
            layer.depth[is_surface], layer.objects[is_surface] = depth[is_surface], object
            rgb += (light * alpha)[..., None] * color
            light *= 1 - alpha
        layer.rgb[:] = np.minimum(np.round(255 * rgb + light[..., None] * layer.rgb), 255)
        return layer

    def gaussians(self, view: View):
        """Yield the mean, the scaled axes, opacity, colour and object of each, in the camera's frame."""
        for splat, cloud in self.splats:
            R, origin = pose_in_camera(view, splat)
            means = splat.scale * cloud["means"] @ R.T + origin
            axes = splat.scale * R @ rotation_of(cloud["quats_wxyz"]) * cloud["scales"][:, None]
            for n in np.flatnonzero(means[:, 2] >= view.clip_m):
                sh = cloud["sh"][n]
                weights = harmonics(*means[n] @ R / np.linalg.norm(means[n]))
                color = np.maximum(0.5 + weights[: len(sh)] @ sh, 0) * splat.tint
                yield means[n], axes[n], cloud["opacities"][n], color, splat.object


def harmonics(x: float, y: float, z: float) -> np.ndarray:
    """Return the 16 real spherical harmonics of a unit direction, in the order and with the signs of 3DGS."""
    xx, yy, zz = x * x, y * y, z * z
    return np.array(
        [
            0.28209479,
            -0.48860251 * y,
            0.48860251 * z,
            -0.48860251 * x,
            1.09254843 * x * y,
            -1.09254843 * y * z,
            0.31539157 * (3 * zz - 1),
            -1.09254843 * x * z,
            0.54627422 * (xx - yy),
            -0.59004359 * y * (3 * xx - yy),
            2.89061144 * x * y * z,
            -0.45704580 * y * (5 * zz - 1),
            0.37317633 * z * (5 * zz - 3),
            -0.45704580 * x * (5 * zz - 1),
            1.44530572 * z * (xx - yy),
            -0.59004359 * x * (xx - 3 * yy),
        ]
    )


def footprint(mean, axes, rays, view: View) -> np.ndarray:
    centre, focal = mean[:2] / mean[2], np.array([view.fx, view.fy])
    in_pixels = focal[:, None] * np.column_stack([np.eye(2), -centre]) @ axes / mean[2]
    (a, b), (_, c) = np.linalg.inv(in_pixels @ in_pixels.T + 0.3 * np.eye(2))
    u, v = np.moveaxis((rays[..., :2] - centre) * focal, 2, 0)
    return np.exp(-(a * u * u + 2 * b * u * v + c * v * v) / 2)


def depth_of(mean, axes, rays, view: View) -> np.ndarray:
    """Return where rays meet the Gaussian's plane, within four standard deviations of its centre."""
    covariance = axes @ axes.T
    normal = np.linalg.solve(covariance + 1e-6 * np.trace(covariance) * np.eye(3), mean)
    extent = 4 * np.sqrt(covariance[2, 2])
    inverse = np.sum(rays * normal, axis=2) / (normal @ mean)
    return 1 / np.clip(inverse, 1 / (mean[2] + extent), 1 / max(mean[2] - extent, view.clip_m))
