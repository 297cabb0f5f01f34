"""Adds the mesh files of a URDF to a spec."""

from collections.abc import Sequence
from pathlib import Path

import mujoco
import numpy as np

from tickcam.scene.arrays import Arrays, unpack
from tickcam.sim.model.mesh_files import load_meshes

# MuJoCo's collider needs a volume, so a flat collision mesh is given this thickness.
FLAT_THICKNESS_M = 1e-4
_STL_FACES_MAX = 200_000  # MuJoCo's limit.
_STL_HEADER_BYTES = 84
_STL_FACE_BYTES = 50
_T_Z_UP_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def file_transform(path: Path, scale: Sequence[float]) -> np.ndarray:
    """Return `T_geom_file`. As in RViz, glTF is rotated from y up to z up, and a DAE's up axis is ignored."""
    T_geom_file = np.diag([*scale, 1.0])
    return T_geom_file @ _T_Z_UP_Y_UP if path.suffix.lower() in (".glb", ".gltf") else T_geom_file


def fill_collision_mesh(mesh: mujoco.MjsMesh, path: Path) -> None:
    """Let MuJoCo read the file if it can, so that hull and inertia are its own. Else give it the hull."""
    mesh.file = str(path)
    if path.suffix.lower() == ".msh":
        return
    T_geom_file = file_transform(path, mesh.scale)
    placed = [(T_geom_file @ T, each) for T, each in load_meshes(path, bare=True, ros=True)]
    points = np.vstack([each.vertices @ T[:3, :3].T + T[:3, 3] for T, each in placed])
    centered = points - points.mean(axis=0)
    normal = np.linalg.eigh(centered.T @ centered)[1][:, 0]
    if np.ptp(centered @ normal) <= 1e-6 * np.abs(centered).max():
        points = np.vstack([points + side * FLAT_THICKNESS_M * normal for side in (-0.5, 0.5)])
    elif _mujoco_reads(path, len(placed[0][1].faces)):
        return
    mesh.file = ""
    mesh.scale = np.ones(3)
    mesh.uservert = np.unique(points, axis=0).ravel().tolist()


def _mujoco_reads(path: Path, faces: int) -> bool:
    is_binary = path.stat().st_size == _STL_HEADER_BYTES + _STL_FACE_BYTES * faces
    suffix = path.suffix.lower()
    return suffix == ".obj" or (suffix == ".stl" and is_binary and faces <= _STL_FACES_MAX)


def add_visual_mesh(spec: mujoco.MjSpec, name: str, asset: bytes) -> bool:
    """Add a part of a mesh file. Return False, and add nothing, if its triangles have no area."""
    arrays = unpack(asset)
    vertices, faces = _deduplicated(arrays, "vertices", "faces")
    a, b, c = vertices[faces.T].astype(np.float64)
    if np.linalg.norm(np.cross(b - a, c - a), axis=1).max() < 1e-12:
        return False
    # Shell inertia is defined for open and flat meshes too. The geom has no mass.
    mesh = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    if len(vertices) < 4:  # MuJoCo's minimum.
        vertices = np.vstack([vertices, vertices.mean(axis=0)])
    mesh.uservert = vertices.ravel().tolist()
    mesh.userface = faces.ravel().tolist()
    normals, face_normals = _deduplicated(arrays, "normals", "face_normals")
    mesh.usernormal = normals.ravel().tolist()
    mesh.userfacenormal = face_normals.ravel().tolist()
    if "uvs" in arrays:
        uvs, face_uvs = _deduplicated(arrays, "uvs", "face_uvs")
        mesh.usertexcoord = uvs.ravel().tolist()
        mesh.userfacetexcoord = face_uvs.ravel().tolist()
    return True


def _deduplicated(arrays: Arrays, values: str, indices: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows in use, and the indices into them. DAE and STL repeat each corner."""
    corners = arrays[values][arrays[indices].ravel()]
    rows = corners.view(f"V{corners.strides[0]}").ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return corners[first], inverse.reshape(-1, 3)
