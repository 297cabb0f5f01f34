"""Decodes the KHR_gaussian_splatting primitives of a glTF's scene, plain or SPZ-compressed."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.scene.formats import spz
from tickcam.scene.formats.builder import SH_REST_COUNTS, GaussiansBuilder, damaged_error
from tickcam.scene.formats.gltf_file import (
    GltfAccessor,
    GltfDocument,
    GltfFile,
    GltfNode,
    GltfPrimitive,
    GltfSplatting,
    checked_item,
)

# Each has a fixed cost, and nodes can instance a mesh's primitives any number of times.
PRIMITIVES_MAX = 10_000

_EXTENSION = "KHR_gaussian_splatting"
_SUPPORTED_EXTENSIONS = (
    _EXTENSION,
    f"{_EXTENSION}_compression_spz_2",
    "KHR_materials_unlit",
    "KHR_mesh_quantization",
)
_SH_ATTRIBUTES = [
    f"{_EXTENSION}:SH_DEGREE_{degree}_COEF_{n}" for degree in range(4) for n in range(2 * degree + 1)
]
_SRGB = "srgb_rec709_display"
_LINEAR = "lin_rec709_display"


def read(path: Path) -> GaussiansBuilder:
    file = GltfFile(path)
    unknown = [name for name in file.document.extensions_required if name not in _SUPPORTED_EXTENSIONS]
    if unknown:
        raise SceneError(f"it requires the glTF extension {unknown[0]!r}. Export it without that.")
    instances = []
    for primitive, splatting, T_scene_node in _walk_scene(file.document):
        instances.append(_PrimitiveInstance(file, primitive, splatting, T_scene_node))
        if len(instances) > PRIMITIVES_MAX:
            raise SceneError(f"it places over {PRIMITIVES_MAX:,} primitives, which is the limit. Merge them.")
    if not instances:
        raise SceneError(
            f"this glTF has no {_EXTENSION} in its scene, so no Gaussians. Export a trained splat."
        )
    builder = GaussiansBuilder(
        sum(instance.count for instance in instances),
        max(instance.rest_count for instance in instances),
        file.stored_bytes,
    )
    builder.up = "+y"
    builder.sh[:] = 0
    start = 0
    for instance in instances:
        instance.read_into(builder, slice(start, start + instance.count))
        start += instance.count
    return builder


def _walk_scene(document: GltfDocument) -> Iterator[tuple[GltfPrimitive, GltfSplatting, np.ndarray]]:
    """Yield each splat primitive with its `T_scene_node`, depth first."""
    if document.scenes:
        roots = list(checked_item(document.scenes, document.scene, "scene").nodes)
    else:
        roots = sorted(
            set(range(len(document.nodes))).difference(*(node.children for node in document.nodes))
        )
    splats = [
        [(p, p.extensions.splatting) for p in m.primitives if p.extensions.splatting] for m in document.meshes
    ]
    pending = [(index, np.eye(4)) for index in reversed(roots)]
    seen = set()
    while pending:
        index, T_scene_parent = pending.pop()
        if index in seen:
            raise damaged_error(f"node {index} has two parents, or is its own ancestor")
        seen.add(index)
        node = checked_item(document.nodes, index, "node")
        T_scene_node = T_scene_parent @ _T_parent_node(node)
        pending += [(child, T_scene_node) for child in reversed(node.children)]
        if node.mesh is not None:
            for primitive, splatting in checked_item(splats, node.mesh, "mesh"):
                yield primitive, splatting, T_scene_node


def _T_parent_node(node: GltfNode) -> np.ndarray:
    if node.matrix:
        return np.reshape(node.matrix, (4, 4)).T
    quat_wxyz = np.roll(node.rotation, 1) / np.linalg.norm(node.rotation)
    T_parent_node = np.eye(4)
    T_parent_node[:3] = np.column_stack(
        [transforms.rotation_from_quat(quat_wxyz) * node.scale, node.translation]
    )
    return T_parent_node


class _PrimitiveInstance:
    """One instance of a primitive. Its size is known before anything is decoded."""

    def __init__(
        self, file: GltfFile, primitive: GltfPrimitive, splatting: GltfSplatting, T_scene_node: np.ndarray
    ) -> None:
        if splatting.kernel != "ellipse" or splatting.color_space not in (_SRGB, _LINEAR):
            raise SceneError(
                f"its kernel is {splatting.kernel!r} and its colour space {splatting.color_space!r}. "
                f"Export it with 'ellipse' and {_SRGB!r}."
            )
        self._file = file
        self._attributes = primitive.attributes
        self._T_scene_node = T_scene_node
        self._is_linear = splatting.color_space == _LINEAR
        compressed = splatting.extensions.spz
        self._spz = None if compressed is None else file.view(compressed.buffer_view)
        if self._spz is not None:
            self.count, self.rest_count = spz.read_counts(io.BytesIO(self._spz[:4096].tobytes()))
            return
        if primitive.indices is not None:
            raise SceneError(
                "its Gaussians are picked by indices, which is not supported. Export it without."
            )
        self.rest_count = sum(name in self._attributes for name in _SH_ATTRIBUTES[1:])
        if self.rest_count not in SH_REST_COUNTS:
            raise damaged_error(
                f"it has {self.rest_count} higher SH attributes, where whole degrees have 3, 8 or 15"
            )
        self.count = len(file.stored(self._accessor("POSITION"), 3))
        for name in _SH_ATTRIBUTES[: 1 + self.rest_count]:
            file.stored(self._accessor(name), 3)

    def _accessor(self, name: str) -> GltfAccessor:
        if name not in self._attributes:
            raise damaged_error(f"a primitive lacks {name}")
        return checked_item(self._file.document.accessors, self._attributes[name], "accessor")

    def read_into(self, builder: GaussiansBuilder, rows: slice) -> None:
        if self._spz is None:
            self._read_attributes(builder, rows)
        else:
            decoded = spz.read_gzipped(io.BytesIO(self._spz.tobytes()), len(self._spz))
            for name in ("means", "quats_wxyz", "scales", "opacities"):
                getattr(builder, name)[rows] = getattr(decoded, name)
            builder.sh[rows, : 1 + decoded.rest_count] = decoded.sh
            builder.antialiased |= decoded.antialiased
        if self._is_linear:
            builder.encode_as_srgb(rows)
        if np.linalg.det(self._T_scene_node) < 0:
            raise SceneError("a node's transform mirrors its Gaussians. Export it with no negative scale.")
        if not np.array_equal(self._T_scene_node, np.eye(4)):
            from tickcam.scene.formats import affine  # Imported late, since SciPy is slow to load.

            affine.apply_affine(builder, rows, self._T_scene_node)

    def _read_attributes(self, builder: GaussiansBuilder, rows: slice) -> None:
        quats = builder.quats_wxyz[rows]
        scales = builder.scales[rows]
        opacities = builder.opacities[rows, None]
        targets = {
            "POSITION": builder.means[rows],
            f"{_EXTENSION}:ROTATION": quats,
            f"{_EXTENSION}:SCALE": scales,
            f"{_EXTENSION}:OPACITY": opacities,
        } | {_SH_ATTRIBUTES[k]: builder.sh[rows, k] for k in range(1 + self.rest_count)}
        for name, target in targets.items():
            self._file.read_into(self._accessor(name), target)
        quats[:] = np.roll(quats, 1, axis=1)
        np.abs(scales, out=scales)
        np.clip(opacities, 0, 1, out=opacities)
