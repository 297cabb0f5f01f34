"""The glTF container, as far as splats need it: the JSON document, its buffers and its accessors."""

import base64
import codecs
import mmap
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, TypeVar
from urllib.parse import unquote

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tickcam.errors import SceneError
from tickcam.geometry.transforms import Vec3
from tickcam.scene.formats.builder import damaged_error, truncated_error

MAGIC = b"glTF"
JSON_BYTES_MAX = 256 << 20  # It may hold its buffers as base64.

_HEADER = struct.Struct("<4sII")  # Magic, version, length.
_CHUNK = struct.Struct("<I4s")  # Length, type.
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}

T = TypeVar("T")
Index = Annotated[int, Meta(ge=0, lt=1 << 48)]


class _Record(Struct, frozen=True, rename="camel"):
    pass


class GltfBuffer(_Record, frozen=True):
    byte_length: Index
    uri: str | None = None


class GltfBufferView(_Record, frozen=True):
    buffer: Index
    byte_length: Index
    byte_offset: Index = 0
    byte_stride: Index = 0


class GltfViewRef(_Record, frozen=True):
    buffer_view: Index
    byte_offset: Index = 0
    component_type: Literal[5121, 5123, 5125] = 5125  # Only sparse indices have one.


class GltfSparse(_Record, frozen=True):
    count: Index
    indices: GltfViewRef
    values: GltfViewRef


class GltfAccessor(_Record, frozen=True):
    component_type: Literal[5120, 5121, 5122, 5123, 5125, 5126]
    count: Index
    type: str
    buffer_view: Index | None = None
    byte_offset: Index = 0
    normalized: bool = False
    sparse: GltfSparse | None = None


class GltfSplatExtensions(Struct, frozen=True):
    spz: GltfViewRef | None = msgspec.field(default=None, name="KHR_gaussian_splatting_compression_spz_2")


class GltfSplatting(_Record, frozen=True):
    kernel: str = "ellipse"
    color_space: str = "srgb_rec709_display"
    extensions: GltfSplatExtensions = GltfSplatExtensions()


class GltfPrimitiveExtensions(Struct, frozen=True):
    splatting: GltfSplatting | None = msgspec.field(default=None, name="KHR_gaussian_splatting")


class GltfPrimitive(_Record, frozen=True):
    attributes: dict[str, Index] = {}
    indices: Index | None = None
    extensions: GltfPrimitiveExtensions = GltfPrimitiveExtensions()


class GltfMesh(_Record, frozen=True):
    primitives: tuple[GltfPrimitive, ...] = ()


class GltfNode(_Record, frozen=True):
    mesh: Index | None = None
    children: tuple[Index, ...] = ()
    matrix: Annotated[tuple[float, ...], Meta(min_length=16, max_length=16)] | None = None
    translation: Vec3 = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)  # x, y, z, w.
    scale: Vec3 = (1, 1, 1)


class GltfScene(_Record, frozen=True):
    nodes: tuple[Index, ...] = ()


class GltfDocument(_Record, frozen=True):
    extensions_required: tuple[str, ...] = ()
    scene: Index = 0
    scenes: tuple[GltfScene, ...] = ()
    nodes: tuple[GltfNode, ...] = ()
    meshes: tuple[GltfMesh, ...] = ()
    accessors: tuple[GltfAccessor, ...] = ()
    buffer_views: tuple[GltfBufferView, ...] = ()
    buffers: tuple[GltfBuffer, ...] = ()


def checked_item(items: Sequence[T], index: int, kind: str) -> T:
    if index >= len(items):
        raise damaged_error(f"it refers to {kind} {index}, and has {len(items)}")
    return items[index]


def is_document(file: BinaryIO) -> bool:
    """Return whether a JSON file is a glTF, without parsing it."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b'"accessors"', 0, JSON_BYTES_MAX) >= 0


class GltfFile:
    """A .gltf or a .glb. Buffers are memory-mapped on first use."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent.resolve()
        content = np.asarray(np.memmap(path, np.uint8, "r"))
        self._sizes = {path.resolve(): len(content)}
        text, self._binary = (
            _glb_chunks(content) if content[:4].tobytes() == MAGIC else (content, content[:0])
        )
        if len(text) > JSON_BYTES_MAX:
            raise SceneError(f"its JSON is past the limit of {JSON_BYTES_MAX >> 20} MiB. Export it as a GLB.")
        try:
            self.document = msgspec.json.decode(
                text.tobytes().removeprefix(codecs.BOM_UTF8), type=GltfDocument
            )
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise damaged_error(f"it is not valid glTF ({str(error)!r})") from None
        self._buffers: dict[int, np.ndarray] = {}

    @property
    def stored_bytes(self) -> int:
        """The size of this file and of those that it has used so far."""
        return sum(self._sizes.values())

    def buffer_files(self) -> list[Path]:
        """Return the files that hold its buffers."""
        uris = (buffer.uri for buffer in self.document.buffers)
        return [self._buffer_path(uri) for uri in uris if uri is not None and not uri.startswith("data:")]

    def view(self, index: int) -> np.ndarray:
        view = checked_item(self.document.buffer_views, index, "buffer view")
        if view.buffer not in self._buffers:
            buffer = checked_item(self.document.buffers, view.buffer, "buffer")
            content = self._binary if buffer.uri is None else self._load_buffer(buffer.uri)
            if len(content) < buffer.byte_length:
                raise truncated_error(
                    f"buffer {view.buffer} has {len(content):,} of {buffer.byte_length:,} bytes"
                )
            self._buffers[view.buffer] = content
        content = self._buffers[view.buffer][view.byte_offset :][: view.byte_length]
        if len(content) < view.byte_length:
            raise damaged_error(f"buffer view {index} runs past its buffer")
        return content

    def stored(self, accessor: GltfAccessor, width: int) -> np.ndarray:
        """Return an accessor's (count, width) values as they are stored, without its sparse changes."""
        if _WIDTHS.get(accessor.type) != width:
            raise damaged_error(f"an accessor has type {accessor.type!r} where {width} numbers belong")
        if accessor.buffer_view is None:
            return np.broadcast_to(np.float32(0), (accessor.count, width))
        where = GltfViewRef(accessor.buffer_view, accessor.byte_offset)
        return self._array(where, accessor.component_type, (accessor.count, width))

    def read_into(self, accessor: GltfAccessor, out: np.ndarray) -> None:
        """Decode an accessor into a (count, width) array of floats."""
        if accessor.count != len(out):
            raise damaged_error("the attributes of a primitive differ in length")
        out[:] = self.stored(accessor, out.shape[1])
        if sparse := accessor.sparse:
            rows = self._array(sparse.indices, sparse.indices.component_type, (sparse.count, 1))[:, 0]
            if rows.max(initial=0) >= len(out):
                raise damaged_error("a sparse accessor changes a row that it lacks")
            out[rows] = self._array(sparse.values, accessor.component_type, (sparse.count, out.shape[1]))
        dtype = np.dtype(_DTYPES[accessor.component_type])
        if accessor.normalized and dtype.kind != "f":
            out /= np.iinfo(dtype).max
            np.maximum(out, -1, out=out)

    def _array(self, where: GltfViewRef, component_type: int, shape: tuple[int, int]) -> np.ndarray:
        content = self.view(where.buffer_view)
        dtype = np.dtype(_DTYPES[component_type])
        row_bytes = dtype.itemsize * shape[1]
        stride = max(self.document.buffer_views[where.buffer_view].byte_stride, row_bytes)
        if where.byte_offset + max(shape[0] - 1, 0) * stride + row_bytes > len(content):
            raise damaged_error(f"an accessor runs past buffer view {where.buffer_view}")
        return np.ndarray(shape, dtype, content, where.byte_offset, (stride, dtype.itemsize))

    def _load_buffer(self, uri: str) -> np.ndarray:
        if uri.startswith("data:"):
            try:
                return np.frombuffer(base64.b64decode(uri.partition(";base64,")[2], validate=True), np.uint8)
            except ValueError:
                raise damaged_error("an embedded buffer is not base64") from None
        path = self._buffer_path(uri)
        self._sizes[path] = path.stat().st_size
        return np.asarray(np.memmap(path, np.uint8, "r")) if self._sizes[path] else np.empty(0, np.uint8)

    def _buffer_path(self, uri: str) -> Path:
        name = unquote(uri).replace("\\", "/")
        outside = SceneError(f"its buffer {uri[:200]!r} lies outside its folder. Put the buffer beside it.")
        if name.startswith("/") or ":" in name or "\0" in name or ".." in name.split("/"):
            raise outside
        path = self._folder / name
        if not path.is_file():
            raise SceneError(f"its buffer {uri[:200]!r} is missing. Put the buffer beside it.")
        path = path.resolve()
        if not path.is_relative_to(self._folder):
            raise outside
        return path


def _glb_chunks(content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the JSON and the binary chunk of a GLB."""
    if len(content) < _HEADER.size:
        raise truncated_error("it ends inside its header")
    _, version, length = _HEADER.unpack_from(content.data)
    if version != 2:
        raise SceneError(f"glTF version {version} is not supported. Export it as version 2.")
    if length > len(content):
        raise truncated_error(f"its header needs {length:,} bytes, and it has {len(content):,}")
    rest = content[_HEADER.size : length]
    chunks = []
    for expected in (b"JSON", b"BIN\0"):
        size, kind = _CHUNK.unpack_from(rest.data) if len(rest) >= _CHUNK.size else (0, b"")
        chunks.append(rest[_CHUNK.size :][: size if kind == expected else 0])
        rest = rest[_CHUNK.size + size :]
    return chunks[0], chunks[1]
