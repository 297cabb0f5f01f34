"""Gaussians in glTF: the primitives with KHR_gaussian_splatting, plain or SPZ-compressed, of its scene."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.scene.formats import spz
from tickcam.scene.formats.builder import REST_COUNTS, GaussiansBuilder, damaged_error, row_blocks
from tickcam.scene.formats.gltf_file import (
    GltfAccessor,
    GltfDocument,
    GltfFile,
    GltfNode,
    GltfPrimitive,
    GltfSplatting,
    checked_item,
)
from tickcam.scene.gaussians import SH_C0

# Each costs a fixed time, and nodes can repeat a mesh's primitives without end.
PRIMITIVES_MAX = 10_000

_EXTENSION = "KHR_gaussian_splatting"
_UNDERSTOOD = (_EXTENSION, f"{_EXTENSION}_compression_spz_2", "KHR_materials_unlit", "KHR_mesh_quantization")
_HARMONICS = [
    f"{_EXTENSION}:SH_DEGREE_{degree}_COEF_{n}" for degree in range(4) for n in range(2 * degree + 1)
]
_SRGB, _LINEAR = "srgb_rec709_display", "lin_rec709_display"


def read(path: Path) -> GaussiansBuilder:
    file = GltfFile(path)
    if unknown := [name for name in file.document.extensions_required if name not in _UNDERSTOOD]:
        raise SceneError(f"it requires the glTF extension {unknown[0]!r}. Export it without that.")
    parts = []
    for primitive, splatting, T_scene_node in _placed_primitives(file.document):
        parts.append(_Part(file, primitive, splatting, T_scene_node))
        if len(parts) > PRIMITIVES_MAX:
            raise SceneError(f"it places over {PRIMITIVES_MAX:,} primitives, which is the limit. Merge them.")
    if not parts:
        raise SceneError(
            f"this glTF has no {_EXTENSION} in its scene, so no Gaussians. Export a trained splat."
        )
    draft = GaussiansBuilder(
        sum(part.count for part in parts), max(part.rest_count for part in parts), file.stored_bytes
    )
    draft.up = "+y"
    draft.sh[:] = 0
    start = 0
    for part in parts:
        part.read_into(draft, slice(start, start + part.count))
        start += part.count
    if any(part.is_linear for part in parts):
        draft.caveats.append("its linear colours were converted to sRGB, so overlaps blend a little darker.")
    return draft


def _placed_primitives(document: GltfDocument) -> Iterator[tuple[GltfPrimitive, GltfSplatting, np.ndarray]]:
    if document.scenes:
        roots = list(checked_item(document.scenes, document.scene, "scene").nodes)
    else:
        roots = sorted(
            set(range(len(document.nodes))).difference(*(node.children for node in document.nodes))
        )
    splats = [
        [(p, p.extensions.splatting) for p in m.primitives if p.extensions.splatting] for m in document.meshes
    ]
    pending, seen = [(index, np.eye(4)) for index in reversed(roots)], set()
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


class _Part:
    """One placing of a primitive. Its size is known before anything is decoded."""

    def __init__(
        self, file: GltfFile, primitive: GltfPrimitive, splatting: GltfSplatting, T_scene_node: np.ndarray
    ) -> None:
        if splatting.kernel != "ellipse" or splatting.color_space not in (_SRGB, _LINEAR):
            raise SceneError(
                f"its kernel is {splatting.kernel!r} and its colour space {splatting.color_space!r}. "
                f"Export it with 'ellipse' and {_SRGB!r}."
            )
        self._file, self._attributes, self._T_scene_node = file, primitive.attributes, T_scene_node
        self.is_linear = splatting.color_space == _LINEAR
        packed = splatting.extensions.spz
        self._spz = None if packed is None else file.view(packed.buffer_view)
        if self._spz is not None:
            self.count, self.rest_count = spz.declared(io.BytesIO(self._spz[:4096].tobytes()))
            return
        if primitive.indices is not None:
            raise SceneError(
                "its Gaussians are picked by indices, which is not supported. Export it without."
            )
        self.rest_count = sum(name in self._attributes for name in _HARMONICS[1:])
        if self.rest_count not in REST_COUNTS:
            raise damaged_error(
                f"it has {self.rest_count} higher SH attributes, where whole degrees have 3, 8 or 15"
            )
        self.count = len(file.stored(self._accessor("POSITION"), 3))
        for name in _HARMONICS[: 1 + self.rest_count]:
            file.stored(self._accessor(name), 3)

    def _accessor(self, name: str) -> GltfAccessor:
        if name not in self._attributes:
            raise damaged_error(f"a primitive lacks {name}")
        return checked_item(self._file.document.accessors, self._attributes[name], "accessor")

    def read_into(self, draft: GaussiansBuilder, rows: slice) -> None:
        if self._spz is None:
            self._read_attributes(draft, rows)
        else:
            inner = spz.read_gzipped(io.BytesIO(self._spz.tobytes()), len(self._spz))
            for name in ("means", "quats_wxyz", "scales", "opacities"):
                getattr(draft, name)[rows] = getattr(inner, name)
            draft.sh[rows, : 1 + inner.rest_count] = inner.sh
            draft.antialiased |= inner.antialiased
        if self.is_linear:
            for block in row_blocks(self.count):
                _encode_as_srgb(draft.sh[rows][block])
        if not np.array_equal(self._T_scene_node, np.eye(4)):
            from tickcam.scene.formats import affine  # Brings in SciPy.

            affine.apply_affine(draft, rows, self._T_scene_node)

    def _read_attributes(self, draft: GaussiansBuilder, rows: slice) -> None:
        quats, scales, opacities = draft.quats_wxyz[rows], draft.scales[rows], draft.opacities[rows, None]
        targets = {
            "POSITION": draft.means[rows],
            f"{_EXTENSION}:ROTATION": quats,
            f"{_EXTENSION}:SCALE": scales,
            f"{_EXTENSION}:OPACITY": opacities,
        } | {_HARMONICS[k]: draft.sh[rows, k] for k in range(1 + self.rest_count)}
        for name, target in targets.items():
            self._file.read_into(self._accessor(name), target)
        quats[:] = np.roll(quats, 1, axis=1)
        np.abs(scales, out=scales)
        np.clip(opacities, 0, 1, out=opacities)


def _encode_as_srgb(sh: np.ndarray) -> None:
    """Convert the base colour exactly, and scale the view-dependent part by the curve's slope there."""
    linear = 0.5 + SH_C0 * sh[:, :1]
    is_dark = linear <= 0.0031308
    curved = 1.055 * np.maximum(linear, 0.0031308) ** (1 / 2.4)
    sh[:, 1:] *= np.where(is_dark, 12.92, curved / (2.4 * linear))
    sh[:, :1] = (np.where(is_dark, 12.92 * linear, curved - 0.055) - 0.5) / SH_C0
