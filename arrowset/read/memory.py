"""Copy bytes from raw addresses.

One view spans the whole address space, so one fancy index reads from every mapped shard at once. Callers must hold
the mappings, and must have checked every address. Anything that scans the view, such as `repr` in a debugger or a
traceback, would crash, so no array over it is ever kept in a variable: only its bound `__getitem__`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.read import readahead
from arrowset.values.arrays import Ints, NDArray

ORIGIN = 64  # Addresses are counted from here, since NumPy takes a null pointer to mean "allocate".
_SPAN = pa.foreign_buffer(ORIGIN, 2**48 - ORIGIN)
_WIDEST_ITEM = 2**14  # NumPy wants items times width to fit 63 bits.
_FEW_RANGES = 24
_LARGE_BINARY, _INT64 = pa.large_binary(), pa.int64()

BYTES = memoryview(_SPAN).cast("B")

assert sys.byteorder == "little"


def address_of(buffer: pa.Buffer | None) -> int:
    """Return the address of a buffer's first byte; zero if it has none."""
    if buffer is None or not buffer.size:
        return 0
    address: int = buffer.address - ORIGIN
    if address + buffer.size > len(BYTES):
        raise MemoryError("A shard was mapped above the 48-bit address space.")
    return address


@cache
def typed(dtype: np.dtype[Any]) -> tuple[memoryview, int]:
    """Return the span as items of one type, and the shift that turns an aligned address into an item's index."""
    code: Any = dtype.char
    return BYTES.cast(code), dtype.itemsize.bit_length() - 1


def will_need(addresses: Ints, sizes: Ints | int) -> None:
    readahead.will_need(addresses + ORIGIN, addresses + ORIGIN + sizes)


@cache
def _items(width: int) -> Callable[[Ints], NDArray]:
    # A stride of one byte starts an item at every address, so alignment does not matter.
    return np.ndarray(len(BYTES) - width, f"V{width}", _SPAN, strides=(1,)).__getitem__


def fetch(addresses: Ints, width: int) -> NDArray:
    """Return the `width` bytes at each address, end to end in fresh memory."""
    if not 0 < width <= _WIDEST_ITEM or width * len(addresses) > 2**22:  # Arrow's pool has pages ready to use.
        return np.frombuffer(copy_ranges(addresses, addresses + width, width * len(addresses)), np.uint8)
    if readahead.hinting:
        will_need(addresses, width)
    return _items(width)(addresses)


@cache
def _take_kernel() -> tuple[Any, Any]:
    import pyarrow.compute as pc

    return pc.get_function("array_take").call, pc.TakeOptions(boundscheck=False)


def copy_ranges(starts: Ints, stops: Ints, total: int) -> pa.Buffer:
    """Return the `total` bytes from each start to its stop, end to end in fresh memory."""
    count = len(starts)
    if readahead.hinting:
        will_need(starts, stops - starts)
    if not total or (count <= _FEW_RANGES and total < 2**17):
        return pa.py_buffer(bytearray().join([BYTES[a:b] for a, b in zip(starts.tolist(), stops.tolist())]))
    # Describe the ranges as the odd items of a binary array over the span, and let Arrow's `take` copy those. It
    # reserves space by the mean item size, which it gets from the first and the last offset.
    offsets = np.empty(2 * count + 2, np.int64)
    offsets[0], offsets[-1] = 0, (total // count + 1) * (2 * count + 1)
    offsets[1:-1:2], offsets[2::2] = starts, stops
    odd = pa.Array.from_buffers(_INT64, count, [None, pa.py_buffer(np.arange(1, 2 * count, 2))])
    take, options = _take_kernel()
    buffers = [None, pa.py_buffer(offsets), _SPAN]
    return take([pa.Array.from_buffers(_LARGE_BINARY, 2 * count + 1, buffers), odd], options).buffers()[2]
