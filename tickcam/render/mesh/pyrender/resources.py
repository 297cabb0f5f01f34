"""Packs meshes, height fields and textures into the texels that `shaders/meshes.glsl` and others read.

A mesh is a header, the nodes of its BVH, and then for each triangle three corners, three normals, and its
three u and three v. A corner's fourth word is the adjacency entry of the side that starts there. The header
has the offsets of those three parts, and a height field's columns. A height field's corners are its vertices.
"""

from dataclasses import dataclass

import numpy as np

from tickcam.render.height_grid import HeightGrid, height_grid
from tickcam.render.lod.cache import prepared
from tickcam.render.lod.meshes import has_levels, mesh_levels
from tickcam.render.mesh import appearance
from tickcam.render.mesh.cpu.meshlets import CREASE, NO_NEIGHBOR, pack_meshlets
from tickcam.render.mesh.cpu.textures import build_mipmap
from tickcam.render.mesh.pyrender.buffers import GlHeap, HeapBlock
from tickcam.render.mesh.pyrender.tables import NO_ADDRESS
from tickcam.render.rays import bvh
from tickcam.render.rays.mesh_bvh import build_height_field
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Texture

_PACKING_VERSION = 1  # Of the arrays from `_pack_mesh`, which are cached on disk.
_LEAF_TRIANGLES_MAX = 8
_NO_TEXELS = np.empty((0, 4), np.int32)


@dataclass(frozen=True)
class GlMesh:
    block: HeapBlock | None  # None if it has no triangle.
    box: np.ndarray  # (2, 3) float64: the low and the high corner.
    has_uvs: bool = False

    @property
    def address(self) -> int:
        return self.block.address if self.block else NO_ADDRESS


def build_mesh(heap: GlHeap, arrays: Arrays, *, adds_creases: bool = True) -> GlMesh:
    return _add_mesh(heap, _pack_mesh(arrays, adds_creases))


def load_mesh(heap: GlHeap, digest: str, assets: Assets) -> GlMesh:
    def build() -> GlMesh:
        stored = assets.stored_arrays(digest)
        if is_height_field(stored):
            return _add_mesh(heap, _pack_grid(height_grid(digest, assets)))
        if not has_levels(assets, digest):
            return build_mesh(heap, stored)
        packed = prepared(assets, digest, "mesh texels", _PACKING_VERSION, lambda _: _pack_mesh(stored, True))
        return _add_mesh(heap, packed)

    return assets.derived(("pyrender mesh", heap), [digest], build)


def load_levels(heap: GlHeap, digest: str, with_uvs: bool, assets: Assets) -> list[tuple[float, GlMesh]]:
    """Return the error in metres and the mesh of each level of detail, the finest first."""

    def build() -> list[tuple[float, GlMesh]]:
        levels = mesh_levels(assets, digest, with_uvs)
        return [(level.error_m, build_mesh(heap, level.arrays, adds_creases=False)) for level in levels]

    return assets.derived(("pyrender mesh levels", heap, with_uvs), [digest], build)


def load_mipmap(heap: GlHeap, texture: Texture, assets: Assets) -> HeapBlock:
    is_cube = texture.kind == "cube"
    srgb = appearance.is_decoded_as_srgb(texture)

    def build() -> HeapBlock:
        mipmap = build_mipmap(assets.arrays(texture.asset)["pixels"], is_cube, srgb)
        _, *header = mipmap.record
        padding = np.zeros(-len(mipmap.texels) % 4, np.int32)
        return heap.add(np.concatenate([np.array(header, np.int32), mipmap.texels, padding]).reshape(-1, 4))

    return assets.derived(("pyrender mipmap", heap, is_cube, srgb), [texture.asset], build)


def _add_mesh(heap: GlHeap, packed: Arrays) -> GlMesh:
    texels = packed["texels"]
    if not len(texels):
        return GlMesh(None, np.array(packed["box"]))
    _, _, first_uv, _ = texels[0].tolist()
    return GlMesh(heap.add(texels), np.array(packed["box"]), has_uvs=first_uv < len(texels))


def _pack_mesh(arrays: Arrays, adds_creases: bool) -> Arrays:
    """Reorder the CPU's triangles, with their creases and adjacency, into the leaves of a BVH."""
    meshlets = pack_meshlets(arrays, adds_creases=adds_creases)
    if "corners" not in meshlets:
        return {"texels": _NO_TEXELS, "box": meshlets["box"]}
    count = len(meshlets["adjacency"])
    corners = meshlets["corners"].swapaxes(1, 2).reshape(-1, 3, 3)[:count]
    nodes, order = _build_bvh(corners)

    corner_texels = _as_texels(corners[order])
    adjacency = meshlets["adjacency"][order].ravel()
    places = np.empty(count, np.int32)
    places[order] = np.arange(count)
    renumbered = places.take(adjacency & ~CREASE, mode="clip") | adjacency & CREASE
    corner_texels[:, 3] = np.where(adjacency == NO_NEIGHBOR, NO_NEIGHBOR, renumbered)
    uvs = _as_texels(meshlets["uvs"][order].swapaxes(1, 2)) if "uvs" in meshlets else _NO_TEXELS
    texels = _with_header(nodes, corner_texels, _as_texels(meshlets["normals"][order]), uvs, grid_columns=0)
    return {"texels": texels, "box": meshlets["box"]}


def _build_bvh(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes, and the order of triangles in which each leaf is a range."""
    a, b, c = corners.swapaxes(0, 1)
    boxes = np.zeros((len(corners), bvh.BOX_WORDS), np.float32)
    boxes[:, :3] = np.minimum(np.minimum(a, b), c)
    boxes[:, bvh.HIGH : bvh.HIGH + 3] = -np.maximum(np.maximum(a, b), c)
    topology = bvh.build_topology(boxes, _LEAF_TRIANGLES_MAX)
    starts, ends = topology.leaves.T
    nodes = bvh.fit_nodes(topology, boxes[None])[0]
    _inline_leaves(nodes, starts * _LEAF_TRIANGLES_MAX + (ends - starts - 1))
    return nodes, topology.order


def _pack_grid(grid: HeightGrid) -> Arrays:
    tree = build_height_field(grid)
    _inline_leaves(tree.nodes, tree.leaves)
    vertices = _as_texels(np.moveaxis(grid.vertices, 0, -1))
    box = np.array([grid.vertices.min(axis=(1, 2)), grid.vertices.max(axis=(1, 2))], float)
    return {"texels": _with_header(tree.nodes, vertices, _NO_TEXELS, _NO_TEXELS, grid.columns), "box": box}


def _inline_leaves(nodes: np.ndarray, leaves: np.ndarray) -> None:
    """Put each leaf's value in place of its number, which saves the shader a load."""
    children = nodes[:, bvh.CHILDREN_ROW]
    is_leaf = children < 0
    children[is_leaf] = ~leaves[~children[is_leaf]]


def _as_texels(vectors: np.ndarray) -> np.ndarray:
    """Return a texel for each three float32."""
    texels = np.zeros((vectors.size // 3, 4), np.float32)
    texels[:, :3] = vectors.reshape(-1, 3)
    return texels.view(np.int32)


def _with_header(
    nodes: np.ndarray, corners: np.ndarray, normals: np.ndarray, uvs: np.ndarray, grid_columns: int
) -> np.ndarray:
    nodes = nodes.reshape(-1, 4)
    offsets = np.cumsum([1 + len(nodes), len(corners), len(normals)])
    return np.concatenate([np.array([[*offsets, grid_columns]], np.int32), nodes, corners, normals, uvs])
