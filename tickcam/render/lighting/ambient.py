"""The light that the world's splats shed on each geom."""

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.backend import View
from tickcam.render.lighting.geom_bounds import Boxes, carry
from tickcam.render.lighting.probes import Probes, make_probes
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

# As splats fill from this to that share of a geom's surroundings, their light replaces the model's. So a
# captured floor is enough, and a captured mug in a room of meshes changes nothing.
_COVER_MIN, _COVER_FULL = 0.1, 0.35
# A capture clips its lamps and its sky to white, so a surface that faces up gets this much more.
_FROM_ABOVE = 0.25
# White is brighter than the mean of a room. The headlight stands for the same light, and shares it.
_GAIN, _HEADLIGHT_SHARE = 1.25, 1.5


class AmbientLight:
    def __init__(self, world: World, assets: Assets) -> None:
        self._boxes = Boxes(world.geoms, assets)
        self._splats = [
            (
                splat,
                _probes(splat.asset, assets),
                transforms.transform_from_pose((*splat.pos, *splat.quat_wxyz)),
            )
            for splat in world.splats
            if splat.entity == 0
        ]
        headlight = sum(sum(light.diffuse) / 3 for light in world.lights if light.kind == "head")
        self._gain = _GAIN / (1 + _HEADLIGHT_SHARE * max(headlight, 0))
        self._latest: tuple[bytes, np.ndarray] | None = None

    def for_view(self, view: View) -> np.ndarray:
        """Return `View.ambient`."""
        poses = view.T_world_entities.tobytes()
        if self._latest is None or self._latest[0] != poses:
            self._latest = poses, self._in_world(view.T_world_entities)
        ambient = self._latest[1].copy()
        ambient[:, :3, :3] = ambient[:, :3, :3] @ view.T_world_camera[:3, :3]
        return ambient.astype(np.float32)

    def _in_world(self, T_world_entities: np.ndarray) -> np.ndarray:
        moments = self._moments(T_world_entities)
        cover = np.maximum(moments[:, 3:, 3:], 1e-6)
        ramp = np.clip((cover - _COVER_MIN) / (_COVER_FULL - _COVER_MIN), 0, 1)
        weight = ramp * ramp * (3 - 2 * ramp)
        # Where a capture is open, what it lacks counts as the mean of what it has.
        mean = moments[:, :3, 3:] / cover
        gradient = 2 * (moments[:, :3, :3] - mean * moments[:, 3:, :3]) / np.maximum(cover, 1)
        gradient += mean * (0, 0, _FROM_ABOVE)
        factors = np.concatenate([1 - weight + weight * mean.swapaxes(-1, -2), 1 - weight], axis=2)
        return np.concatenate(
            [self._gain * weight * np.concatenate([gradient, mean], axis=2), factors], axis=1
        )

    def _moments(self, T_world_entities: np.ndarray) -> np.ndarray:
        """Add up what each geom's centre sees of each splat, in the world's axes."""
        centres = self._boxes.centres(T_world_entities)
        total = np.zeros((len(centres), 4, 4))
        for splat, probes, T_entity_splat in self._splats:
            T_world_splat = T_world_entities[0] @ T_entity_splat
            moments = probes.at(carry(transforms.invert(T_world_splat), centres) / splat.scale)
            moments[..., :3] = moments[..., :3] @ T_world_splat[:3, :3].T
            total += moments * np.array([*splat.tint, 1])[:, None]
        return total


def _probes(digest: str, assets: Assets) -> Probes:
    return assets.derived("light probes", [digest], lambda: make_probes(assets.arrays(digest)))
