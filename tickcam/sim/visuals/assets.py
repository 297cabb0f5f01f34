"""A model's meshes and height fields as assets, and the cache that these and its textures go through."""

from collections.abc import Callable, Hashable

import mujoco
import numpy as np
import xxhash

from tickcam.errors import SceneError
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Asset
from tickcam.scene.height_fields import CELLS_MAX, SIDE_MAX, is_within_limits


class ModelAssetCache:
    """Keeps the assets of the last read of a model, so that the next packs and hashes only what changed."""

    def __init__(self) -> None:
        self._previous: dict[Hashable, Asset] = {}
        self._current: dict[Hashable, Asset] = {}

    def from_arrays(self, sources: Arrays, convert: Callable[[Arrays], Arrays] = dict) -> Asset:
        """Return the asset made from these arrays. XXH3 detects an edit ten times faster than SHA-256."""
        key = tuple((name, a.shape, xxhash.xxh3_128_digest(a.data)) for name, a in sources.items())
        if key not in self._current:
            self._current[key] = self._previous.get(key) or Asset.of(convert(sources))
        return self._current[key]

    def finish(self) -> dict[str, bytes]:
        """End a read: evict the assets that it did not use, and return the others' content by digest."""
        self._previous = self._current
        self._current = {}
        return {asset.digest: asset.content for asset in self._previous.values()}


def _rows(array: np.ndarray, starts: np.ndarray, counts: np.ndarray, index: int) -> np.ndarray:
    return array[starts[index] : starts[index] + counts[index]]


def mesh_asset(model: mujoco.MjModel, mesh: int, asset_cache: ModelAssetCache) -> Asset:
    faces = (model.mesh_faceadr, model.mesh_facenum, mesh)
    arrays = {
        "vertices": _rows(model.mesh_vert, model.mesh_vertadr, model.mesh_vertnum, mesh),
        "normals": _rows(model.mesh_normal, model.mesh_normaladr, model.mesh_normalnum, mesh),
        "faces": _rows(model.mesh_face, *faces),
        "face_normals": _rows(model.mesh_facenormal, *faces),
    }
    if model.mesh_texcoordadr[mesh] >= 0:
        arrays["uvs"] = _rows(model.mesh_texcoord, model.mesh_texcoordadr, model.mesh_texcoordnum, mesh)
        arrays["face_uvs"] = _rows(model.mesh_facetexcoord, *faces)
    return asset_cache.from_arrays(arrays)


def height_field_asset(model: mujoco.MjModel, field: int, asset_cache: ModelAssetCache) -> Asset:
    rows = int(model.hfield_nrow[field])
    columns = int(model.hfield_ncol[field])
    start = model.hfield_adr[field]
    if not is_within_limits(rows, columns):
        raise SceneError(
            f"The height field {model.hfield(field).name!r} has {rows:,} by {columns:,} points. The limit is "
            f"{CELLS_MAX:,} cells, and {SIDE_MAX:,} points a side. Make it coarser."
        )
    heights = model.hfield_data[start : start + rows * columns].reshape(rows, columns)
    return asset_cache.from_arrays({"heights": heights, "size": model.hfield_size[field]})
