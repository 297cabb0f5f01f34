"""Meshes and textures on the GPU. Worlds share them, and they are freed once none holds them."""

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.height_grid import HeightGrid
from tickcam.render.mesh.appearance import CREASE_COSINE
from tickcam.render.mesh.pyrender.blocks import GRID_UNIT
from tickcam.render.mesh.pyrender.context import Context
from tickcam.render.mesh.pyrender.libraries import Primitive, gl
from tickcam.render.mesh.validation import gather_corners, texture_shape
from tickcam.scene.arrays import Arrays

# pyrender keeps indices in float32, and a triangle may need three vertices of its own.
TRIANGLES_MAX = (1 << 24) // 3


class Triangles:
    """A pyrender primitive with its buffers on the GPU."""

    def __init__(self, context: Context, positions: np.ndarray, faces: np.ndarray, **attributes: np.ndarray):
        self._primitive = Primitive(positions, indices=faces, **attributes)
        context.free_with(self, self._primitive.delete)
        self._primitive._add_to_context()
        self._corners = faces.size

    def draw(self) -> None:
        self._primitive._bind()
        gl.glDrawElements(gl.GL_TRIANGLES, self._corners, gl.GL_UNSIGNED_INT, None)


def unit_box(context: Context) -> Triangles:
    """Return a box that faces inwards: from anywhere, even inside, it covers each pixel of a solid once."""
    corners = (np.arange(8)[:, None] >> np.arange(3) & 1) * 2 - 1
    sides = np.array([[0, 2, 6, 4], [1, 5, 7, 3], [0, 4, 5, 1], [2, 3, 7, 6], [0, 1, 3, 2], [4, 6, 7, 5]])
    return Triangles(context, corners, sides[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))


def whole_screen(context: Context) -> Triangles:
    return Triangles(context, np.array([[-1, -1, 0], [-1, 3, 0], [3, -1, 0]]), np.arange(3))


class Mesh:
    def __init__(self, context: Context, arrays: Arrays) -> None:
        self.has_uvs = "uvs" in arrays
        corners = gather_corners(arrays, "vertices", "faces", 3)
        if not (0 < len(corners) <= TRIANGLES_MAX and np.isfinite(corners).all()):
            raise SceneError(
                f"With pyrender a mesh needs finite vertices and 1 to {TRIANGLES_MAX:,} triangles. Check its "
                'file, or choose mesh="cpu".'
            )
        low, high = arrays["vertices"].min(axis=0), arrays["vertices"].max(axis=0)
        self.centre, self.half_extents = (low + high) / 2, (high - low) / 2
        edges = corners[:, 1:].astype(np.float64) - corners[:, :1]
        self.longest_edge = float(np.linalg.norm(edges, axis=2).max())

        normals = gather_corners(arrays, "normals", "face_normals", 3)
        if self.has_uvs:
            uvs, splits = gather_corners(arrays, "uvs", "face_uvs", 2), arrays["face_uvs"]
        else:
            flat = np.cross(edges[:, :1], edges[:, 1:])
            flat /= np.linalg.norm(flat, axis=2, keepdims=True) + 1e-300
            is_crease = np.sum(normals * flat, axis=2) < CREASE_COSINE
            uvs, normals = np.zeros_like(corners[..., :2]), np.where(is_crease[..., None], flat, normals)
            splits = is_crease * np.arange(1, len(corners) + 1)[:, None]
        kept, faces = _distinct(arrays["faces"], arrays["face_normals"], splits)
        corners, normals, uvs = (each.reshape(faces.size, -1)[kept] for each in (corners, normals, uvs))
        self._triangles = Triangles(context, corners, faces, normals=normals, texcoord_0=uvs)

    def draw(self) -> None:
        self._triangles.draw()


class HeightField:
    """A grid's vertices in a buffer texture, from which the vertex shader takes each triangle."""

    has_uvs = False

    def __init__(self, context: Context, grid: HeightGrid) -> None:
        points_max = int(gl.glGetIntegerv(gl.GL_MAX_TEXTURE_BUFFER_SIZE)) // 3
        if grid.points > points_max:
            raise SceneError(
                f"A height field of {grid.points:,} points, with its border, is past {context.renderer}'s "
                f'limit of {points_max:,}. Make it coarser, or choose mesh="cpu".'
            )
        self.columns, self.points = grid.columns, grid.points
        low, high = grid.vertices.min(axis=(1, 2)), grid.vertices.max(axis=(1, 2))
        self.centre, self.half_extents = (low + high) / 2, (high - low) / 2
        self.longest_edge = float(np.linalg.norm(high - low))  # The underside has edges nearly that long.
        self._corners = 6 * (grid.vertices.shape[1] - 1) * (grid.columns - 1)
        buffer = int(gl.glGenBuffers(1))
        context.free_with(self, lambda: gl.glDeleteBuffers(1, [buffer]))
        self._no_attributes = vertex_array = int(gl.glGenVertexArrays(1))
        context.free_with(self, lambda: gl.glDeleteVertexArrays(1, [vertex_array]))
        gl.glBindBuffer(gl.GL_TEXTURE_BUFFER, buffer)
        gl.glBufferData(gl.GL_TEXTURE_BUFFER, grid.vertices.nbytes, grid.vertices, gl.GL_STATIC_DRAW)
        self._texture = context.new_texture(self, gl.GL_TEXTURE_BUFFER)
        gl.glTexBuffer(gl.GL_TEXTURE_BUFFER, gl.GL_R32F, buffer)

    def draw(self) -> None:
        gl.glActiveTexture(gl.GL_TEXTURE0 + GRID_UNIT)
        gl.glBindTexture(gl.GL_TEXTURE_BUFFER, self._texture)
        gl.glBindVertexArray(self._no_attributes)
        gl.glDrawArrays(gl.GL_TRIANGLES, 0, self._corners)


def _distinct(*indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one corner for each distinct set of indices, and each corner's set: OpenGL's one index."""
    sets = indices[0].ravel()
    for more in indices[1:]:
        pairs = (sets.astype(np.int64) << 32) + more.ravel()
        _, kept, sets = np.unique(pairs, return_index=True, return_inverse=True)
    return kept, sets


class MipMap:
    def __init__(self, context: Context, pixels: np.ndarray, is_cube: bool, srgb: bool) -> None:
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
