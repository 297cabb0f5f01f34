"""Reads any MCAP file as a recording is read: from its start, a chunk at a time, with no index."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import zstandard

from tickcam.bridges.extras import needs
from tickcam.bridges.recording.reading import Recording
from tickcam.errors import InputError

with needs("ros", "Reading a bag"):
    from mcap import records as mcap
    from mcap.opcode import Opcode
    from mcap.writer import MCAP0_MAGIC


class AnyMcap(Recording):
    def contents(self) -> Iterator[mcap.McapRecord]:
        """Yield the schemas, channels and messages. Afterwards, `is_whole` is known."""
        for opcode, offset, length in self._walk():
            self.is_whole = opcode == Opcode.DATA_END
            if opcode == Opcode.SCHEMA:
                with self._reading():
                    schema = mcap.Schema.read(self._body(offset, length))
                yield schema
            else:
                yield from self._contents(opcode, offset, length)

    def _survey(self) -> None:
        if not MCAP0_MAGIC.startswith(self._file.read(len(MCAP0_MAGIC))):
            raise InputError(f"{self.path} is no MCAP file. Record with: ros2 bag record --storage mcap")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[AnyMcap]:
    """rosbag2 may compress a file as a whole. That is unpacked into a temporary one."""
    with contextlib.ExitStack() as resources:
        if path.suffix.lower() == ".zstd":
            try:
                plain = Path(resources.enter_context(tempfile.TemporaryDirectory())) / path.stem
                with zstandard.open(path) as packed, plain.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
            except (OSError, zstandard.ZstdError) as error:
                raise InputError(f"Cannot unpack {path}: {error}. Unpack it with zstd -d.") from None
            path = plain
        yield resources.enter_context(AnyMcap(path))
