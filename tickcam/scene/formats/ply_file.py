"""The PLY container: a header, then elements that are tables of numbers. It knows nothing of Gaussians."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from tickcam.scene.formats.builder import BLOCK_ROWS, damaged_error, truncated_error

# A splat's header takes 2 kB, and one of its rows as text 1 kB.
HEADER_BYTES_MAX = 1 << 20
LINE_BYTES_MAX = 1 << 16

_BLOCK_BYTES_MAX = 4 << 20
_BYTE_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": None}
_TYPES = {
    "char": "i1",
    "short": "i2",
    "int": "i4",
    "uchar": "u1",
    "ushort": "u2",
    "uint": "u4",
    "half": "f2",
    "float": "f4",
    "double": "f8",
    "float16": "f2",
    "float32": "f4",
    "float64": "f8",
    **{f"{kind}{8 * size}": f"{kind[0]}{size}" for kind in ("int", "uint") for size in (1, 2, 4, 8)},
}


class PlyProperty(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # Set for a list, whose length comes ahead of its items.


@dataclass(eq=False)
class PlyElement:
    name: str
    count: int
    properties: list[PlyProperty] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns. List properties are skipped."""
        return [each.name for each in self.properties if each.length_dtype is None]

    @property
    def has_lists(self) -> bool:
        return len(self.columns) < len(self.properties)

    def column_indices(self, names: Sequence[str]) -> list[int]:
        columns = self.columns
        missing = [name for name in names if name not in columns]
        if missing:
            raise damaged_error(f"its element {self.name!r} lacks {', '.join(missing)}")
        return [columns.index(name) for name in names]


class PlyFile:
    """Reads the header at once, and the elements' rows on request, in file order."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self.size = size
        self.comments: list[str] = []
        self.elements: list[PlyElement] = []
        self._byte_order: str | None = None  # None for text.
        self._read_header()

    def element(self, name: str) -> PlyElement | None:
        return next((each for each in self.elements if each.name == name), None)

    def read_blocks(self, wanted: Sequence[PlyElement]) -> Iterator[tuple[PlyElement, slice, np.ndarray]]:
        """Check that the file is long enough, then yield blocks of the elements as (rows, columns) arrays."""
        last = max(map(self.elements.index, wanted))
        elements = [each for each in self.elements[: last + 1] if each.properties]
        needed = self._file.tell() + sum(each.count * self._row_bytes_min(each) for each in elements)
        if needed > self.size + (self._byte_order is None):  # Text may lack its last newline.
            raise truncated_error(f"its header needs {needed:,} bytes, and it has {self.size:,}")
        return self._iter_blocks(elements, wanted)

    def _iter_blocks(
        self, elements: Sequence[PlyElement], wanted: Sequence[PlyElement]
    ) -> Iterator[tuple[PlyElement, slice, np.ndarray]]:
        read = self._read_text if self._byte_order is None else self._read_binary
        for element in elements:
            step = max(1, min(BLOCK_ROWS, _BLOCK_BYTES_MAX // (8 * len(element.properties))))
            for start in range(0, element.count, step):
                count = min(step, element.count - start)
                table = read(element, count)
                if element in wanted:
                    yield element, slice(start, start + count), table

    def _read_header(self) -> None:
        encoding = None
        for line in self._header_lines():
            try:
                match line.split():
                    case ["format", name, _] if name in _BYTE_ORDERS:
                        encoding = name
                        self._byte_order = _BYTE_ORDERS[name]
                    case ["comment" | "obj_info", *words]:
                        self.comments.append(" ".join(words))
                    case ["element", name, count] if encoding and int(count) >= 0:
                        self.elements.append(PlyElement(name, int(count)))
                    case ["property", "list", length, item, name] if _TYPES[length][0] != "f":
                        column = PlyProperty(name, self._dtype(item), self._dtype(length))
                        self.elements[-1].properties.append(column)
                    case ["property", item, name]:
                        self.elements[-1].properties.append(PlyProperty(name, self._dtype(item)))
                    case [] | ["ply"]:
                        pass
                    case _:
                        raise ValueError
            except (ValueError, LookupError):
                raise damaged_error(f"its PLY header has the line {line[:80]!r}") from None

    def _header_lines(self) -> Iterator[str]:
        while True:
            line = self._file.readline(HEADER_BYTES_MAX)
            if line.strip() == b"end_header":
                return
            if self._file.tell() >= HEADER_BYTES_MAX:
                raise damaged_error(f"its PLY header does not end within {HEADER_BYTES_MAX:,} bytes")
            if not line.endswith(b"\n"):
                raise truncated_error("its PLY header has no end")
            yield line.decode(errors="replace").strip()

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype((self._byte_order or "=") + _TYPES[name])

    def _row_bytes_min(self, element: PlyElement) -> int:
        if self._byte_order is None:
            return 2 * len(element.properties)
        return sum(
            (p.dtype if p.length_dtype is None else p.length_dtype).itemsize for p in element.properties
        )

    def _read_exactly(self, size: int) -> bytes:
        if not 0 <= size <= self.size - self._file.tell():
            raise truncated_error("it ends before its last row")
        return self._file.read(size)

    def _read_binary(self, element: PlyElement, count: int) -> np.ndarray:
        dtypes = [each.dtype for each in element.properties if each.length_dtype is None]
        if element.has_lists:
            content = b"".join(self._binary_row_without_lists(element) for _ in range(count))
        else:
            content = self._read_exactly(count * self._row_bytes_min(element))
        if len(set(dtypes)) <= 1:
            return np.frombuffer(content, dtypes[0] if dtypes else "u1").reshape(count, len(dtypes))
        rows = np.frombuffer(content, [("", dtype) for dtype in dtypes])
        return structured_to_unstructured(rows, np.float64)  # Holds every 32-bit type exactly.

    def _binary_row_without_lists(self, element: PlyElement) -> bytes:
        scalars = []
        for _, dtype, length_dtype in element.properties:
            if length_dtype is None:
                scalars.append(self._read_exactly(dtype.itemsize))
            else:
                length = int(np.frombuffer(self._read_exactly(length_dtype.itemsize), length_dtype)[0])
                self._read_exactly(length * dtype.itemsize)
        return b"".join(scalars)

    def _read_text(self, element: PlyElement, count: int) -> np.ndarray:
        lines: list[bytes] = []
        while len(lines) < count:
            line = self._file.readline(LINE_BYTES_MAX)
            if not line:
                raise truncated_error("it ends before its last row")
            if not line.isspace():
                lines.append(line)
        shape = (count, len(element.columns))
        try:
            if element.has_lists:
                return np.array([_text_row_without_lists(element, line.split()) for line in lines]).reshape(
                    shape
                )
            return np.loadtxt(lines, comments=None, encoding="ascii").reshape(shape)
        except (ValueError, IndexError):
            if not lines[-1].endswith(b"\n"):
                raise truncated_error("it ends in the middle of a row") from None
            raise damaged_error(
                f"a row of {element.name!r} is not the numbers that its header lists"
            ) from None


def _text_row_without_lists(element: PlyElement, words: list[bytes]) -> list[float]:
    values = []
    index = 0
    for each in element.properties:
        if each.length_dtype is None:
            values.append(float(words[index]))
        else:
            index += int(words[index])
        index += 1
    return values
