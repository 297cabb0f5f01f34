"""A room, splat or mesh, under a similarity transform, and ray casts against it.

The rays are a lidar's, so surfaces are found exactly where the sensors will see them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tickcam.authoring.builder.patches import SurfacePatches
from tickcam.geometry import transforms
from tickcam.render.rays import RayHits, RayScene
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

UP = np.array([0.0, 0, 1])
DOWN = np.array([0.0, 0, -1])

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
class RoomCapture:
    """p_world = pos + scale * R_world_file * p_file. Transformed copies share the assets, and so the BVHs."""

    world: World  # In the file's frame.
    assets: Assets
    patches_in_file: SurfacePatches
    scale: float = 1.0
    R_world_file: np.ndarray = field(default_factory=lambda: np.eye(3))
    pos: np.ndarray = field(default_factory=lambda: np.zeros(3))

    def rotated(self, R_new_old: np.ndarray) -> "RoomCapture":
        return replace(self, R_world_file=R_new_old @ self.R_world_file, pos=R_new_old @ self.pos)

    def scaled(self, factor: float) -> "RoomCapture":
        return replace(self, scale=float(self.scale * factor), pos=self.pos * factor)

    def centered_on(self, point: np.ndarray) -> "RoomCapture":
        return replace(self, pos=self.pos - point)

    def patches(self) -> SurfacePatches:
        """Return a sample of the surface, in the world's frame."""
        patches = self.patches_in_file
        return patches._replace(
            points=self.pos + self.scale * patches.points @ self.R_world_file.T,
            normals=patches.normals @ self.R_world_file.T,
        )

    def to_file(self, points: np.ndarray) -> np.ndarray:
        return (points - self.pos) @ self.R_world_file / self.scale

    def ranges(self, origins: np.ndarray, directions: np.ndarray, far_m: float) -> np.ndarray:
        """Return the range at which each ray meets the surface, or +inf."""
        if len(origins) == 0:
            return np.empty(0)
        scene = self.assets.derived("ray scene", (), lambda: RayScene(self.world, self.assets))
        hits = cast_static_rays(
            scene,
            self.to_file(origins),
            directions @ self.R_world_file,
            _NEAR_M / self.scale,
            far_m / self.scale,
        )
        return self.scale * hits.ranges_m.astype(float)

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
