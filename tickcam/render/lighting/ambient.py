"""The ambient light that the world's splats give each geom, from light probes."""

from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.backend import Overrides, View
from tickcam.render.lighting.geom_bounds import GeomBounds, transform_points
from tickcam.render.lighting.probes import ProbeGrid, bake_probes
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat, World

# The splats' light replaces the model's as they come to cover from the first to the second fraction of a
# geom's surroundings. So a captured floor is enough, and a captured mug in a room of meshes changes nothing.
_COVERAGE_MIN = 0.1
_COVERAGE_FULL = 0.35
# A capture clips its lamps and its sky to white, so a surface that faces up gets this much more light.
_OVERHEAD_BOOST = 0.25
# A white surface is brighter than the mean colour of its room.
_GAIN = 1.25
# The headlight stands in for the same light, so the gain falls as the headlight gets stronger.
_HEADLIGHT_WEIGHT = 1.5

_NO_OVERRIDES = Overrides()


class _FixedSplat(NamedTuple):
    splat: PlacedSplat
    probes: ProbeGrid
    T_entity_splat: np.ndarray


class AmbientLight:
    def __init__(self, world: World, assets: Assets) -> None:
        self._lights = world.lights
        self._bounds = GeomBounds(world.geoms, assets)
        self._loaded_centers = self._centers(_NO_OVERRIDES)
        self._splats = {
            index: _fixed_splat(splat, assets)
            for index, splat in enumerate(world.splats)
            if splat.entity == 0
        }
        self._cache_key: tuple[bytes, Overrides] | None = None
        self._cached = np.empty((0, 4, 4))

    def for_view(self, view: View) -> np.ndarray:
        """Return `View.ambient`. Consecutive views of one instant and environment share the probe lookup."""
        overrides = view.overrides or _NO_OVERRIDES
        key = view.T_world_entities.tobytes(), overrides
        if key != self._cache_key:
            self._cached = self._in_world_axes(view.T_world_entities, overrides)
            self._cache_key = key
        ambient = self._cached.copy()
        ambient[:, :3, :3] = ambient[:, :3, :3] @ view.T_world_camera[:3, :3]
        return ambient.astype(np.float32)

    def _in_world_axes(self, T_world_entities: np.ndarray, overrides: Overrides) -> np.ndarray:
        moments = self._moments(T_world_entities, overrides)
        coverage = np.maximum(moments[:, 3:, 3:], 1e-6)
        ramp = np.clip((coverage - _COVERAGE_MIN) / (_COVERAGE_FULL - _COVERAGE_MIN), 0, 1)
        weight = ramp * ramp * (3 - 2 * ramp)
        # Directions in which the capture has nothing count as the mean of the others.
        mean = moments[:, :3, 3:] / coverage
        gradient = 2 * (moments[:, :3, :3] - mean * moments[:, 3:, :3]) / np.maximum(coverage, 1)
        gradient += mean * (0, 0, _OVERHEAD_BOOST)
        added_light = self._gain(overrides) * weight * np.concatenate([gradient, mean], axis=2)
        light_factors = np.concatenate([1 - weight + weight * mean.swapaxes(-1, -2), 1 - weight], axis=2)
        return np.concatenate([added_light, light_factors], axis=1)

    def _moments(self, T_world_entities: np.ndarray, overrides: Overrides) -> np.ndarray:
        """Sum the splats' probe moments at each geom's centre, in the world's axes."""
        local_centers = self._centers(overrides) if overrides.meshes else self._loaded_centers
        centers = transform_points(T_world_entities[self._bounds.entities], local_centers)[:, 0]
        total = np.zeros((len(centers), 4, 4))
        for index, (splat, probes, T_entity_splat) in self._splats.items():
            T_world_splat = T_world_entities[0] @ T_entity_splat
            moments = probes.interpolate(
                transform_points(transforms.invert(T_world_splat), centers) / splat.scale
            )
            moments[..., :3] = moments[..., :3] @ T_world_splat[:3, :3].T
            tint = splat.tint if overrides.splat_tints is None else overrides.splat_tints[index]
            total += moments * np.array([*tint, 1])[:, None]
        return total

    def _centers(self, overrides: Overrides) -> np.ndarray:
        """Return the (geoms, 1, 3) centres, each in the frame of its geom's entity."""
        return self._bounds.corners(overrides.meshes).mean(axis=1, keepdims=True)

    def _gain(self, overrides: Overrides) -> float:
        lights = self._lights if overrides.lights is None else overrides.lights
        headlight = sum(sum(light.diffuse) / 3 for light in lights if light.kind == "head")
        return _GAIN / (1 + _HEADLIGHT_WEIGHT * max(headlight, 0))


def _fixed_splat(splat: PlacedSplat, assets: Assets) -> _FixedSplat:
    probes = assets.derived("light probes", [splat.asset], lambda: bake_probes(assets.arrays(splat.asset)))
    return _FixedSplat(splat, probes, transforms.transform_from_pose((*splat.pos, *splat.quat_wxyz)))
