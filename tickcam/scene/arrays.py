"""Serializes named arrays to one buffer: the format of every asset and every sample.

A little-endian u32 gives the length of a MessagePack list of [name, dtype, shape]. The arrays follow in that
order, little-endian and row-major, each starting at the next multiple of 64 bytes.
"""

import io
import math
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
import numpy as np

from tickcam.errors import ProtocolError

Arrays = dict[str, np.ndarray]
Buffer = bytes | bytearray | memoryview

_ALIGNMENT = 64
_DTYPES = Literal["u1", "u2", "i4", "f4", "f8"]
_Shape = list[Annotated[int, msgspec.Meta(ge=0)]]
_HEADER = msgspec.msgpack.Decoder(list[tuple[str, _DTYPES, _Shape]])
_ANY_DTYPE_HEADER = msgspec.msgpack.Decoder(list[tuple[str, str, _Shape]])


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    return b"".join(packed_buffers(arrays))


def pack_and_free(arrays: Arrays) -> bytes:
    """As `pack`, but empty `arrays` and free each once it is copied, which lowers the peak memory."""
    buffers = packed_buffers(arrays)
    arrays.clear()
    packed = io.BytesIO()
    while buffers:
        packed.write(buffers.pop(0))
    return packed.getvalue()  # This does not copy.


def packed_buffers(arrays: Mapping[str, np.ndarray]) -> list[Buffer]:
    """Return the buffers that `pack` concatenates, without copying the arrays."""
    header = msgspec.msgpack.encode([(name, a.dtype.str[1:], a.shape) for name, a in arrays.items()])
    parts: list[Buffer] = [len(header).to_bytes(4, "little"), header]
    end = 4 + len(header)
    for array in arrays.values():
        padding = -end % _ALIGNMENT
        parts += [bytes(padding), np.ascontiguousarray(array).reshape(-1).view(np.uint8).data]
        end += padding + array.nbytes
    return parts


def unpack(packed: Buffer, *, any_dtype: bool = False) -> Arrays:
    """Return views into `packed`; they are writable if it is. `any_dtype` allows more than the protocol's."""
    header = _ANY_DTYPE_HEADER if any_dtype else _HEADER
    end = 4 + int.from_bytes(packed[:4], "little")
    arrays = {}
    try:
        for name, dtype, shape in header.decode(memoryview(packed)[4:end]):
            end += -end % _ALIGNMENT
            arrays[name] = np.frombuffer(packed, "<" + dtype, math.prod(shape), end).reshape(shape)
            end += arrays[name].nbytes
    except (msgspec.DecodeError, ValueError, OverflowError) as error:
        raise ProtocolError(f"Malformed arrays: {error}") from None
    return arrays
