"""Hashes of the values in a view, which do not depend on how they are cut into shards and record batches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from arrowset.store.files import digest
from arrowset.store.splits import schema_digest
from arrowset.values import arrays, types
from arrowset.values.arrays import Ints
from arrowset.views.permutation import hashed
from arrowset.views.rows import Rows, scan


def values_fingerprint(rows: Rows) -> str:
    """Read a view, and return a hash of its types and values."""
    streams: dict[str, Any] = defaultdict(xxhash.xxh3_128)
    for _, table in scan(rows):
        for position, column in enumerate(table.columns):
            for chunk in column.chunks:
                for name, data in _streams(chunk, str(position)):
                    streams[name].update(data)
    hashes = {name: stream.hexdigest() for name, stream in sorted(streams.items())}
    return digest("values", schema_digest(rows.schema), rows.num_rows, hashes)


def _streams(array: pa.Array, name: str) -> Iterator[tuple[str, Any]]:
    array = arrays.storage(array)
    valid = arrays.validity(array)
    yield f"{name}?", np.ones(len(array), np.bool_) if valid is None else valid
    if valid is not None:
        array = array.filter(arrays.from_numpy(valid))
    kind = array.type
    if pa.types.is_struct(kind):
        for position in range(kind.num_fields):
            yield from _streams(array.field(position), f"{name}.{position}")
    elif types.is_list(kind) or pa.types.is_map(kind):
        yield f"{name}#", arrays.list_lengths(array)
        yield from _streams(arrays.list_parts(array)[1], f"{name}.")
    else:
        offsets, data = _as_bytes(array)
        if offsets is not None:
            yield f"{name}#", np.diff(offsets).astype(np.int64)
        yield name, data if offsets is None else data[int(offsets[0]) : int(offsets[-1])]


def _as_bytes(array: pa.Array) -> tuple[Any, Any]:
    """Return the offsets of a flat array's rows (None if they have one width), and their bytes."""
    kind = array.type
    if pa.types.is_union(kind):
        return _as_bytes(arrays.from_strings([repr(value) for value in array.to_pylist()], pa.string()))
    if types.is_bytes(kind):
        return arrays.offsets_of(array), memoryview(array.buffers()[2] or b"")
    if pa.types.is_boolean(kind):
        return None, arrays.bits(array.buffers()[1], array.offset, len(array)).view(np.uint8)
    width = 0 if pa.types.is_null(kind) else kind.bit_width // 8
    return None, np.frombuffer(
        (width and array.buffers()[1]) or b"", np.uint8, len(array) * width, array.offset * width
    )


def row_hashes(array: pa.Array) -> Ints:
    """Return a hash of each row. Equal values hash alike."""
    array = arrays.storage(array)
    kind, valid = array.type, arrays.validity(array)
    if pa.types.is_struct(kind):
        result = np.zeros(len(array), np.int64)
        for position in range(kind.num_fields):
            result = hashed(position, result + row_hashes(array.field(position)))
    elif types.is_list(kind) or pa.types.is_map(kind):
        offsets, values = arrays.list_parts(array)
        within = np.arange(len(values)) - np.repeat(offsets[:-1], np.diff(offsets))
        result = np.diff(arrays.offsets_from(hashed(1, row_hashes(values) + within))[offsets])
    else:
        offsets, data = _as_bytes(array)
        width = len(data) // max(len(array), 1)
        if offsets is None and width in (1, 2, 4, 8):
            result = hashed(0, data.view(f"i{width}").astype(np.int64))
        else:
            cuts = (np.arange(len(array) + 1) * width if offsets is None else offsets).tolist()
            each = (xxhash.xxh3_64_intdigest(data[start:stop]) for start, stop in itertools.pairwise(cuts))
            result = np.fromiter(each, np.uint64, len(array)).view(np.int64)
    return result if valid is None else np.where(valid, result, -1)
