"""PlayCanvas's streamed SOG: a lod-meta.json whose tree says which SOGs (chunks) hold each level of detail.

Only the finest level is read, and the environment. The others are decimated for a viewer's budget, and
tickcam builds its own levels for a camera's pixels.
"""

import contextlib
import mmap
import posixpath
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from tickcam.calib import parsing
from tickcam.errors import InputError, SceneError
from tickcam.scene.formats import sog
from tickcam.scene.formats.builder import GaussiansBuilder, check_gaussian_count, damaged_error
from tickcam.scene.formats.sog_storage import INDEX_NAME, META_NAME, SogFolder, SogZip, check_inside

# An index takes about 11 kB for each million Gaussians.
INDEX_BYTES_MAX = 16 << 20
# Writers put half a million Gaussians in a chunk by default.
CHUNKS_MAX = 10_000

_INDEX_KEYS = (b"lodLevels", "lodLevels".encode("utf-16-le"))
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Run(msgspec.Struct):
    """A leaf's Gaussians at one level. The runs in a chunk cover it, so their offsets are not needed."""

    file: _Count  # An index into `filenames`.
    count: _Count


class _Node(msgspec.Struct):
    children: list["_Node"] = []
    lods: dict[_Count, _Run] = {}  # By level; 0 is the finest.


class _Index(msgspec.Struct):
    filenames: list[str]
    tree: _Node
    environment: str | None = None  # A SOG of the sky and the distance, which belongs to every level.
    counts: list[_Count] = []  # By level. Older writers leave it out.


def is_index(path: Path) -> bool:
    """Return whether a JSON file is an index, without parsing it."""
    if path.stat().st_size == 0:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(key, 0, INDEX_BYTES_MAX) >= 0 for key in _INDEX_KEYS)


def read(index_path: Path) -> GaussiansBuilder:
    """Decode one chunk at a time, so that memory is little more than the result's."""
    folder = index_path.parent
    counts = _finest_chunks(_read_index(index_path))
    headers = {}
    for name, count in counts.items():
        with _open_chunk(folder, name) as chunk:
            headers[name] = chunk.header
            check_gaussian_count(chunk.header.count)
            if count not in (None, headers[name].count):
                raise damaged_error(f"it has {headers[name].count:,} Gaussians, and the index says {count:,}")
    builder = GaussiansBuilder(
        sum(header.count for header in headers.values()),
        max(header.rest_count for header in headers.values()),
        sum(header.stored_bytes for header in headers.values()),
    )
    start = 0
    for name, header in headers.items():
        with _open_chunk(folder, name) as chunk:
            if chunk.header != header:
                raise SceneError("it changed while it was being read. Try again.")
            _copy_rows(chunk.decode(), builder, start)
        start += header.count
    builder.antialiased = next(iter(headers.values())).antialiased
    return builder


def chunk_paths(index_path: Path) -> list[Path]:
    """Return the meta.json or the zip of each SOG that `read` decodes."""
    return [index_path.parent / name for name in _finest_chunks(_read_index(index_path))]


def _read_index(path: Path) -> _Index:
    text = parsing.decode(SogFolder(path.parent).read(path.name, INDEX_BYTES_MAX))
    try:
        fields = parsing.parse(Path(INDEX_NAME), text)
        if isinstance(fields, dict) and fields.get("version", 1) not in (1, "1"):
            raise SceneError(
                f"streamed SOG version {fields['version']!r} is not supported. Export it as version 1."
            )
        return msgspec.convert(fields, _Index, strict=False, str_keys=True)
    except InputError as error:
        raise damaged_error(str(error)) from None
    except (msgspec.ValidationError, RecursionError) as error:
        raise damaged_error(f"it is not a valid {INDEX_NAME} ({error})") from None


def _finest_chunks(index: _Index) -> dict[str, int | None]:
    """Return the finest level's chunks with their counts, and last the environment, whose count is None."""
    counts_by_level: dict[int, Counter[int]] = {}
    nodes = [index.tree]
    while nodes:
        node = nodes.pop()
        nodes += node.children
        for level, run in node.lods.items():
            if run.file >= len(index.filenames):
                raise damaged_error(f"its tree names file {run.file} of {len(index.filenames)}")
            if run.count:
                counts_by_level.setdefault(level, Counter())[run.file] += run.count
    level = min(counts_by_level, default=0)
    counts = counts_by_level.get(level, Counter())
    check_gaussian_count(counts.total())
    if level < len(index.counts) and index.counts[level] != counts.total():
        raise damaged_error(f"its tree has {counts.total():,} of {index.counts[level]:,} Gaussians")
    if len(counts) > CHUNKS_MAX:
        raise SceneError(
            f"it has {len(counts):,} chunks, past the limit of {CHUNKS_MAX:,}. Export larger ones."
        )
    chunks: list[tuple[str, int | None]] = [(index.filenames[file], counts[file]) for file in sorted(counts)]
    if index.environment:
        chunks.append((index.environment, None))
    if len({posixpath.normpath(name) for name, _ in chunks}) < len(chunks):
        raise damaged_error("it names one chunk twice")
    for name, _ in chunks:
        check_inside(name)
    return dict(chunks)


@contextlib.contextmanager
def _open_chunk(folder: Path, name: str) -> Iterator[sog.Sog]:
    """Open a SOG, given as its meta.json or as a zip, and add its name to any error."""
    path = folder / name
    if not path.is_file():
        raise SceneError(f"its chunk {name!r} is missing. Copy the whole folder, with its subfolders.")
    try:
        with path.open("rb") as file:
            if file.read(4) in sog.ZIP_MAGICS:
                yield sog.Sog(SogZip(file, path.stat().st_size), META_NAME)
            else:
                yield sog.Sog(SogFolder(path.parent), path.name)
    except SceneError as error:
        raise SceneError(f"in {name!r}, {error}") from None


def _copy_rows(chunk: GaussiansBuilder, whole: GaussiansBuilder, start: int) -> None:
    """A chunk of a lower SH degree, as an environment often is, gets zeros for the rest."""
    rows = slice(start, start + chunk.count)
    whole.means[rows] = chunk.means
    whole.quats_wxyz[rows] = chunk.quats_wxyz
    whole.scales[rows] = chunk.scales
    whole.opacities[rows] = chunk.opacities
    whole.sh[rows, : 1 + chunk.rest_count] = chunk.sh
    whole.sh[rows, 1 + chunk.rest_count :] = 0
