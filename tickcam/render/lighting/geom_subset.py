"""Loads some of a world's geoms into a mesh back end by themselves, for shadow maps and for relighting."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs

from tickcam.render.backend import MeshBackend, Overrides
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import World


class GeomSubset:
    """Some of a world's geoms as a world of their own, in opaque white.

    A geom is hidden by an alpha of 0, which takes it out of the opaque layer and needs no reload.
    """

    def __init__(self, world: World, indices: Sequence[int]) -> None:
        """`indices` pick the subset from `world.geoms`."""
        self.indices = np.array(indices)
        self._positions = {index: position for position, index in enumerate(indices)}
        white = tuple(structs.replace(each, rgba=(1, 1, 1, 1), emission=1) for each in world.materials)
        geoms = tuple(world.geoms[index] for index in indices)
        self.world = World(entities=world.entities, geoms=geoms, materials=white)

    def own_meshes(self, meshes: Mapping[int, Arrays]) -> dict[int, Arrays]:
        """Return those of the whole world's deforming meshes that are in the subset, indexed for it."""
        return {self._positions[n]: mesh for n, mesh in meshes.items() if n in self._positions}


class SubsetScene:
    """A subset in a mesh back end. Geoms are also hidden as it loads, for one that takes no overrides."""

    def __init__(
        self, subset: GeomSubset, is_shown: np.ndarray, backend: MeshBackend, assets: Assets
    ) -> None:
        """`is_shown` has a flag for each geom of the subset, here and below."""
        self._subset = subset
        self._loaded_is_shown = is_shown.tobytes()
        world = subset.world
        if not is_shown.all():
            hidden = tuple(structs.replace(each, rgba=(1, 1, 1, 0)) for each in world.materials)
            geoms = list(world.geoms)
            for position in np.flatnonzero(~is_shown):
                geoms[position] = structs.replace(
                    geoms[position], material=geoms[position].material + len(hidden)
                )
            world = structs.replace(world, geoms=tuple(geoms), materials=world.materials + hidden)
        self.scene = backend.load(world, assets)

    def overrides(self, is_shown: np.ndarray, meshes: Mapping[int, Arrays]) -> Overrides | None:
        """Return None if nothing differs from what was loaded. `meshes` are the whole world's."""
        own_meshes = self._subset.own_meshes(meshes)
        if is_shown.tobytes() == self._loaded_is_shown:
            return Overrides(meshes=own_meshes) if own_meshes else None
        return Overrides(geom_rgba=white_where(is_shown), meshes=own_meshes)


def white_where(is_shown: np.ndarray) -> np.ndarray:
    """Return the colours that hide some of a subset's geoms."""
    rgba = np.ones((*is_shown.shape, 4))
    rgba[..., 3] = is_shown
    return rgba
