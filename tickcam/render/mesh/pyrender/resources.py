"""Meshes and textures on the GPU. Worlds share them, and they are freed once none holds them."""

import functools

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.height_grid import HeightGrid
from tickcam.render.lod.meshes import MeshLevel
from tickcam.render.mesh.appearance import CREASE_COSINE
from tickcam.render.mesh.pyrender.context import GlContext, Primitive, gl
from tickcam.render.mesh.pyrender.programs import ENVIRONMENT_UNIT, GRID_UNIT
from tickcam.render.mesh.validation import gather_corners, texture_shape
from tickcam.scene.arrays import Arrays

# pyrender keeps indices in float32, and a triangle may need three vertices of its own.
TRIANGLES_MAX = (1 << 24) // 3


class _DrawablePrimitive(Primitive):
    """A pyrender primitive that can be uploaded and drawn without pyrender's renderer."""

    def upload(self) -> None:
        self._add_to_context()

    def draw(self) -> None:
        self._bind()
        gl.glDrawElements(gl.GL_TRIANGLES, self.indices.size, gl.GL_UNSIGNED_INT, None)


class GlTriangles:
    """Owns the vertex and index buffers of a triangle list."""

    def __init__(
        self, context: GlContext, positions: np.ndarray, faces: np.ndarray, **attributes: np.ndarray
    ):
        self._primitive = _DrawablePrimitive(positions, indices=faces, **attributes)
        context.delete_with(self, self._primitive.delete)
        self._primitive.upload()

    def draw(self) -> None:
        self._primitive.draw()


def unit_box(context: GlContext) -> GlTriangles:
    """Return a box that faces inwards, so that it covers each of its pixels once, even from inside."""
    corners = (np.arange(8)[:, None] >> np.arange(3) & 1) * 2 - 1
    sides = np.array([[0, 2, 6, 4], [1, 5, 7, 3], [0, 4, 5, 1], [2, 3, 7, 6], [0, 1, 3, 2], [4, 6, 7, 5]])
    return GlTriangles(context, corners, sides[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


def fullscreen_triangle(context: GlContext) -> GlTriangles:
    return GlTriangles(context, np.array([[-1, -1, 0], [-1, 3, 0], [3, -1, 0]]), np.arange(3))


class VertexIndexer:
    """Merges a mesh's separate indices for positions, normals and so on into OpenGL's single index.

    That takes two sorts, so the latest result is kept for a deforming mesh whose topology stays.
    """

    def __init__(self) -> None:
        self._indices: np.ndarray = np.empty(0)
        self._result: tuple[np.ndarray, np.ndarray] = np.empty(0), np.empty(0)

    def merge(self, *indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one corner for each distinct vertex, and the vertex of each corner."""
        stacked = np.stack([each.ravel() for each in indices])
        if not np.array_equal(stacked, self._indices):
            vertices = stacked[0]
            for more in stacked[1:]:
                pairs = (vertices.astype(np.int64) << 32) + more
                _, corners, vertices = np.unique(pairs, return_index=True, return_inverse=True)
            self._indices = stacked
            self._result = corners, vertices
        return self._result


class GlMesh:
    def __init__(
        self, context: GlContext, arrays: Arrays, indexer: VertexIndexer, *, adds_creases: bool = True
    ) -> None:
        """`adds_creases` applies CREASE_COSINE to a mesh without texture coordinates."""
        corners = gather_corners(arrays, "vertices", "faces", 3)
        if len(corners) > TRIANGLES_MAX or not np.isfinite(corners).all():
            raise SceneError(
                f"With pyrender a mesh needs finite vertices and at most {TRIANGLES_MAX:,} triangles. Check "
                'its file, or choose mesh="cpu".'
            )
        self.has_uvs = "uvs" in arrays
        self.is_empty = len(corners) == 0  # Such a mesh is always culled.
        if self.is_empty:
            self.center = self.half_extents = np.zeros(3)
            self.longest_edge = 0.0
            return
        low, high = arrays["vertices"].min(axis=0), arrays["vertices"].max(axis=0)
        self.center = (low + high) / 2
        self.half_extents = (high - low) / 2
        edges = corners[:, 1:].astype(np.float64) - corners[:, :1]
        self.longest_edge = float(np.linalg.norm(edges, axis=2).max())

        # Corners share a vertex only if they also agree in `splits`.
        normals = gather_corners(arrays, "normals", "face_normals", 3)
        if self.has_uvs:
            uvs = gather_corners(arrays, "uvs", "face_uvs", 2)
            splits = arrays["face_uvs"]
        else:
            flat = np.cross(edges[:, :1], edges[:, 1:])
            flat /= np.linalg.norm(flat, axis=2, keepdims=True) + 1e-300
            is_crease = np.sum(normals * flat, axis=2) < (CREASE_COSINE if adds_creases else -np.inf)
            normals = np.where(is_crease[..., None], flat, normals)
            uvs = np.zeros_like(corners[..., :2])
            splits = is_crease * np.arange(1, len(corners) + 1)[:, None]
        kept, faces = indexer.merge(arrays["faces"], arrays["face_normals"], splits)
        positions, normals, uvs = (each.reshape(faces.size, -1)[kept] for each in (corners, normals, uvs))
        self._triangles = GlTriangles(context, positions, faces, normals=normals, texcoord_0=uvs)

    def draw(self) -> None:
        self._triangles.draw()


class GlMeshLevel:
    """A level of detail, which is uploaded when it is first drawn."""

    def __init__(self, context: GlContext, level: MeshLevel) -> None:
        self.error_m = level.error_m
        self._context = context
        self._arrays = level.arrays

    @functools.cached_property
    def mesh(self) -> GlMesh:
        return GlMesh(self._context, self._arrays, VertexIndexer(), adds_creases=False)


class GlHeightField:
    """A grid's vertices in a buffer texture, from which the vertex shader pulls each triangle."""

    has_uvs = False
    is_empty = False

    def __init__(self, context: GlContext, grid: HeightGrid) -> None:
        points_max = int(gl.glGetIntegerv(gl.GL_MAX_TEXTURE_BUFFER_SIZE)) // 3
        if grid.points > points_max:
            raise SceneError(
                f"A height field of {grid.points:,} points, with its border, is past {context.renderer}'s "
                f'limit of {points_max:,}. Make it coarser, or choose mesh="cpu".'
            )
        self.columns = grid.columns
        self.points = grid.points
        low, high = grid.vertices.min(axis=(1, 2)), grid.vertices.max(axis=(1, 2))
        self.center = (low + high) / 2
        self.half_extents = (high - low) / 2
        self.longest_edge = float(np.linalg.norm(high - low))  # The underside has edges nearly that long.
        self._corner_count = 6 * (grid.vertices.shape[1] - 1) * (grid.columns - 1)
        buffer = int(gl.glGenBuffers(1))
        context.delete_with(self, lambda: gl.glDeleteBuffers(1, [buffer]))
        self._empty_vertex_array = vertex_array = int(gl.glGenVertexArrays(1))
        context.delete_with(self, lambda: gl.glDeleteVertexArrays(1, [vertex_array]))
        gl.glBindBuffer(gl.GL_TEXTURE_BUFFER, buffer)
        gl.glBufferData(gl.GL_TEXTURE_BUFFER, grid.vertices.nbytes, grid.vertices, gl.GL_STATIC_DRAW)
        self._texture = context.new_texture(self, gl.GL_TEXTURE_BUFFER)
        gl.glTexBuffer(gl.GL_TEXTURE_BUFFER, gl.GL_R32F, buffer)

    def draw(self) -> None:
        gl.glActiveTexture(gl.GL_TEXTURE0 + GRID_UNIT)
        gl.glBindTexture(gl.GL_TEXTURE_BUFFER, self._texture)
        gl.glBindVertexArray(self._empty_vertex_array)
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, self._corner_count)


class GlEnvironmentMap:
    """One texture that takes each metal geom's map in turn, since maps change whenever their geoms move."""

    def __init__(self, context: GlContext) -> None:
        self._name = context.new_texture(self, gl.GL_TEXTURE_2D)
        gl.glTexParameteri(gl.GL_TEXTURE_2D, gl.GL_TEXTURE_MIN_FILTER, gl.GL_LINEAR)

    def upload_and_bind(self, texels: np.ndarray) -> None:
        side = len(texels)
        gl.glActiveTexture(gl.GL_TEXTURE0 + ENVIRONMENT_UNIT)
        gl.glBindTexture(gl.GL_TEXTURE_2D, self._name)
        gl.glTexImage2D(gl.GL_TEXTURE_2D, 0, gl.GL_RGB32F, side, side, 0, gl.GL_RGB, gl.GL_FLOAT, texels)


class GlMipmap:
    def __init__(self, context: GlContext, pixels: np.ndarray, is_cube: bool, srgb: bool) -> None:
        faces, height, width = texture_shape(pixels, is_cube)
        if max(height, width) > context.side_max:
            raise SceneError(
                f"A texture of {width} by {height} is past {context.renderer}'s limit of {context.side_max} "
                "a side. Scale it down."
            )
        self.is_cube = is_cube
        self._target = gl.GL_TEXTURE_CUBE_MAP if is_cube else gl.GL_TEXTURE_2D
        self._name = context.new_texture(self, self._target)
        storage = gl.GL_SRGB8_ALPHA8 if srgb else gl.GL_RGBA8
        for face in range(6 if is_cube else 1):
            side = gl.GL_TEXTURE_CUBE_MAP_POSITIVE_X + face if is_cube else self._target
            gl.glTexImage2D(
                side, 0, storage, width, height, 0, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE, pixels[face % faces]
            )
        gl.glTexParameteri(self._target, gl.GL_TEXTURE_MIN_FILTER, gl.GL_LINEAR_MIPMAP_LINEAR)
        gl.glGenerateMipmap(self._target)

    def bind(self, unit: int) -> None:
        gl.glActiveTexture(gl.GL_TEXTURE0 + unit)
        gl.glBindTexture(self._target, self._name)
