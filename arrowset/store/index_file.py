"""Index tables: one Arrow column of row numbers, in a single record batch so that it maps as one NumPy array."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.store.files import corrupt
from arrowset.store.shard_writer import IPC_OPTIONS, Pieces
from arrowset.values import arrays
from arrowset.values.arrays import NDArray


def index_dtype(rows: int) -> np.dtype[Any]:
    """The narrowest unsigned type for row numbers below `rows`."""
    return np.min_scalar_type(max(rows - 1, 0))


def encode_index(blocks: Iterable[NDArray], length: int, rows: int) -> Iterator[Any]:
    """Yield the bytes of an index table of `length` row numbers below `rows`, one block in memory at a time."""
    dtype, sink = index_dtype(rows), Pieces()
    size = length * dtype.itemsize
    # Arrow frames a stand-in that is never read, and so takes no memory. The blocks go where it would.
    untouched: dict[str, Any] = {} if os.name == "nt" else {"flags": mmap.MAP_PRIVATE, "prot": mmap.PROT_READ}
    stand_in = pa.py_buffer(mmap.mmap(-1, size, **untouched))
    column = pa.Array.from_buffers(pa.from_numpy_dtype(dtype), length, [None, stand_in], null_count=0)
    batch = pa.RecordBatch.from_arrays([column], ["row"])
    with pa.ipc.new_file(sink, batch.schema, options=IPC_OPTIONS) as writer:
        writer.write_batch(batch)
    for piece in sink.drain():
        if isinstance(piece, pa.Buffer) and piece.address == stand_in.address:
            yield from (block.astype(dtype).data.cast("B") for block in blocks)
        else:
            yield piece


def decode_index(data: pa.Buffer, length: int, name: str) -> NDArray:
    """Return the row numbers in a mapped index table. The caller checks each against its range."""
    try:
        reader = pa.ipc.open_stream(data[8:])
        if not pa.types.is_unsigned_integer(reader.schema.field(0).type) or len(reader.schema) != 1:
            raise ValueError("it is not one column of unsigned integers")
        column = reader.read_next_batch().column(0)
        column.validate()
        if len(column) != length or column.null_count:
            raise ValueError(f"it does not hold {length} row numbers")
    except (ValueError, IndexError, OSError, StopIteration, pa.ArrowException) as error:
        raise corrupt(name, f"is not a valid index table ({error})") from None
    return arrays.numbers(column)
