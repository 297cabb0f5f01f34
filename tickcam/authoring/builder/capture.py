"""A splat capture under a similarity transform, and ray casts against it.

The rays are a lidar's, so surfaces are found exactly where the sensors will see them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.rays import RayHits, RayScene
from tickcam.scene.assets import Asset, Assets
from tickcam.scene.gaussians import Gaussians
from tickcam.scene.world import PlacedSplat, World

UP = np.array([0.0, 0, 1])
DOWN = np.array([0.0, 0, -1])

_GAUSSIAN_FIELDS = ("means", "quats_wxyz", "scales", "opacities", "sh")
_NEAR_M = 1e-3
_NO_MOTION = transforms.Motion(np.zeros(1), np.array([[(*transforms.ORIGIN, *transforms.IDENTITY_QUAT)]]))


def cast_static_rays(
    scene: RayScene, origins: np.ndarray, directions: np.ndarray, near_m: float, far_m: float
) -> RayHits:
    """Cast (N, 3) rays, given in the frame of the scene's only entity. They may share one direction."""
    return scene.cast(
        entity=0,
        T_entity_sensor=np.eye(4),
        origins=origins,
        directions=np.broadcast_to(directions, origins.shape),
        times_s=np.zeros(len(origins), np.float32),
        motion=_NO_MOTION,
        near_m=near_m,
        far_m=far_m,
    )


@dataclass(frozen=True)
class SplatCapture:
    """p_world = pos + scale * R_world_file * p_file. Transformed copies share one BVH."""

    cloud: Gaussians
    assets: Assets
    digest: str
    scale: float = 1.0
    R_world_file: np.ndarray = field(default_factory=lambda: np.eye(3))
    pos: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def of(cls, cloud: Gaussians) -> "SplatCapture":
        asset = Asset.of({name: getattr(cloud, name) for name in _GAUSSIAN_FIELDS})
        return cls(cloud, Assets({asset.digest: asset.content}.__getitem__), asset.digest)

    def subset(self, kept: np.ndarray) -> "SplatCapture":
        cloud = replace(self.cloud, **{name: getattr(self.cloud, name)[kept] for name in _GAUSSIAN_FIELDS})
        return replace(SplatCapture.of(cloud), scale=self.scale, R_world_file=self.R_world_file, pos=self.pos)

    def rotated(self, R_new_old: np.ndarray) -> "SplatCapture":
        return replace(self, R_world_file=R_new_old @ self.R_world_file, pos=R_new_old @ self.pos)

    def scaled(self, factor: float) -> "SplatCapture":
        return replace(self, scale=float(self.scale * factor), pos=self.pos * factor)

    def centered_on(self, point: np.ndarray) -> "SplatCapture":
        return replace(self, pos=self.pos - point)

    def means(self) -> np.ndarray:
        return self.pos + self.scale * self.cloud.means @ self.R_world_file.T

    def world(self) -> World:
        x, y, z = map(float, self.pos)
        splat = PlacedSplat(
            object=0,
            entity=0,
            asset=self.digest,
            pos=(x, y, z),
            quat_wxyz=transforms.quat_from_rotation(self.R_world_file),
            scale=self.scale,
            antialiased=self.cloud.antialiased,
        )
        return World(splats=(splat,))

    def ranges(self, origins: np.ndarray, directions: np.ndarray, far_m: float) -> np.ndarray:
        """Return the range at which each ray's transmittance falls to one half, or +inf."""
        if len(origins) == 0:
            return np.empty(0)
        hits = cast_static_rays(RayScene(self.world(), self.assets), origins, directions, _NEAR_M, far_m)
        return hits.ranges_m.astype(float)

    def hits(self, origins: np.ndarray, direction: np.ndarray, far_m: float) -> np.ndarray:
        """Return the hit points of parallel rays. Rays that miss are left out."""
        ranges = self.ranges(origins, direction, far_m)
        is_hit = np.isfinite(ranges)
        return origins[is_hit] + ranges[is_hit, None] * direction


def grid_points(low: np.ndarray, high: np.ndarray, count: int, z: float) -> np.ndarray:
    """Return about `count` evenly spaced points at height `z`, over a rectangle."""
    sides = np.maximum((high - low)[:2], 1e-6)
    counts = np.clip(np.round(sides / np.sqrt(sides.prod() / count)), 1, count).astype(int)
    x, y = (low[axis] + (np.arange(counts[axis]) + 0.5) * sides[axis] / counts[axis] for axis in range(2))
    return np.stack(np.meshgrid(x, y, [z], indexing="ij"), axis=-1).reshape(-1, 3)
