"""The bulk data of a model as assets: meshes, height fields and textures."""

from collections.abc import Callable, Hashable

import mujoco
import numpy as np
import xxhash

from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Asset


class Library:
    """Remembers the assets of the last reading of a model, so that the next packs only what changed."""

    def __init__(self) -> None:
        self._before: dict[Hashable, Asset] = {}
        self._now: dict[Hashable, Asset] = {}

    def get(self, key: Hashable, make: Callable[[], Asset]) -> Asset:
        if key not in self._now:
            self._now[key] = self._before.get(key) or make()
        return self._now[key]

    def from_arrays(self, sources: Arrays, convert: Callable[[Arrays], Arrays] = dict) -> Asset:
        """Return the asset made from these arrays. XXH3 tells an edit ten times faster than SHA-256."""
        key = tuple((name, a.shape, xxhash.xxh3_128_digest(a.data)) for name, a in sources.items())
        return self.get(key, lambda: Asset.of(convert(sources)))

    def finish(self) -> dict[str, bytes]:
        """End a reading, and return the content of its assets by digest."""
        self._before, self._now = self._now, {}
        return {asset.digest: asset.content for asset in self._before.values()}


def _rows(array: np.ndarray, starts: np.ndarray, counts: np.ndarray, index: int) -> np.ndarray:
    return array[starts[index] : starts[index] + counts[index]]


def mesh_asset(model: mujoco.MjModel, mesh: int, library: Library) -> Asset:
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
    return library.from_arrays(arrays)


def height_field_asset(model: mujoco.MjModel, field: int, library: Library) -> Asset:
    rows, columns, start = model.hfield_nrow[field], model.hfield_ncol[field], model.hfield_adr[field]
    heights = model.hfield_data[start : start + rows * columns].reshape(rows, columns)
    return library.from_arrays({"heights": heights, "size": model.hfield_size[field]}, _height_field_mesh)


def _height_field_mesh(field: Arrays) -> Arrays:
    """Return the terrain, cut along the same diagonals as MuJoCo's collider, with its walls and base."""
    half_x, half_y, top, base = field["size"]
    z = field["heights"] * top
    rows, columns = z.shape
    xs, ys = np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows)
    surface = np.dstack([*np.meshgrid(xs, ys), z]).reshape(-1, 3)

    def quads(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
        return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)

    grid = np.arange(rows * columns).reshape(rows, columns)
    edges = [grid[0], grid[:, -1], grid[-1, ::-1], grid[::-1, 0]]  # Anticlockwise from above.
    rim = np.concatenate(edges)
    feet = np.split(len(surface) + np.arange(len(rim)), np.cumsum([len(edge) for edge in edges[:-1]]))
    walls = [quads(foot[:-1], foot[1:], edge[1:], edge[:-1]) for edge, foot in zip(edges, feet, strict=True)]
    floor = quads(*(foot[0] for foot in reversed(feet)))
    terrain = quads(grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1])
    vertices = np.vstack([surface, surface[rim] * (1, 1, 0) - (0, 0, base)])
    faces = np.vstack([terrain, *walls, floor])
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)  # MuJoCo shades each triangle flat.
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    return {
        "vertices": vertices.astype(np.float32),
        "normals": normals.astype(np.float32),
        "faces": faces.astype(np.int32),
        "face_normals": np.arange(len(faces), dtype=np.int32).repeat(3).reshape(-1, 3),
    }
