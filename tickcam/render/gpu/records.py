"""Lets GPU kernels read NumPy records whose fields are all float32 or int32, as rows of float32 words."""

import numpy as np
import triton
import triton.language as tl

_WORD_BYTES = 4


def as_words(records: np.ndarray) -> np.ndarray:
    return records.reshape(-1).view(np.float32)


def words_in(record: np.dtype) -> tl.constexpr:
    return tl.constexpr(record.itemsize // _WORD_BYTES)


def word_of(record: np.dtype, field: str) -> tl.constexpr:
    """Return where a field begins in its record."""
    assert record.fields and record[field].base.itemsize == _WORD_BYTES
    return tl.constexpr(record.fields[field][1] // _WORD_BYTES)


@triton.jit
def load_int(word: tl.tensor) -> tl.tensor:
    return tl.load(word).to(tl.int32, bitcast=True)
