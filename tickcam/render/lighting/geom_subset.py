"""Loads some of a world's geoms into a mesh back end by themselves, for shadow maps and for relighting."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from tickcam.render.backend import MeshBackend, Overrides
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import World


class GeomSubset:
    """Some of a world's geoms as a mesh scene of their own, in opaque white.

    A geom is hidden by an alpha of 0, which takes it out of the opaque layer and needs no reload.
    """

    def __init__(
        self, world: World, indices: Sequence[int], is_shown: np.ndarray, backend: MeshBackend, assets: Assets
    ) -> None:
        """`indices` pick the subset from `world.geoms`, and `is_shown` has a flag for all of them."""
        self._positions = {index: position for position, index in enumerate(indices)}
        self._indices = np.array(indices)
        self._loaded_is_shown = is_shown[self._indices]
        shown = [structs.replace(each, rgba=(1, 1, 1, 1), emission=1) for each in world.materials]
        hidden = [structs.replace(each, rgba=(1, 1, 1, 0)) for each in shown]
        geoms = [world.geoms[index] for index in indices]
        for position in np.flatnonzero(~self._loaded_is_shown):
            geoms[position] = structs.replace(geoms[position], material=geoms[position].material + len(shown))
        materials = shown if self._loaded_is_shown.all() else shown + hidden
        subset = World(entities=world.entities, geoms=tuple(geoms), materials=tuple(materials))
        self.scene = backend.load(subset, assets)

    def own_overrides(self, overrides: Overrides, is_shown: np.ndarray) -> Overrides | None:
        """Return the world's overrides indexed for this scene, or None if they change nothing in it."""
        meshes = {self._positions[n]: mesh for n, mesh in overrides.meshes.items() if n in self._positions}
        if np.array_equal(is_shown[self._indices], self._loaded_is_shown):
            return Overrides(meshes=meshes) if meshes else None
        return showing_only(is_shown[self._indices], meshes)


def showing_only(is_shown: np.ndarray, meshes: Mapping[int, Arrays]) -> Overrides:
    """Return a subset's overrides that hide some of its geoms. Both arguments are indexed for the subset."""
    rgba = np.ones((len(is_shown), 4))
    rgba[:, 3] = is_shown
    return Overrides(geom_rgba=rgba, meshes=meshes)
