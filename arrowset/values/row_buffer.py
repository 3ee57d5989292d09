"""Collect row dicts into columns, counting their bytes."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from arrowset.errors import ArgumentTypeError, SchemaError
from arrowset.values import types
from arrowset.values.images import is_image_class
from arrowset.values.infer import as_numpy, is_array_class

FULL_BYTES = 16 * 2**20
FIXED = frozenset({int, float, bool, type(None)})  # Small and immutable.


def snapshot(value: Any, depth: int = 0) -> tuple[Any, int]:
    """Return a copy that later edits of `value` cannot reach, and about how many bytes it takes."""
    kind = type(value)
    if kind is str or kind is bytes:
        return value, len(value) + 50
    if kind in FIXED or isinstance(value, np.generic):
        return value, 32
    if depth > types.MAX_DEPTH:
        raise SchemaError(types.TOO_DEEP)
    if isinstance(value, list | tuple):
        if not value or type(value[0]) in (int, float):
            return value[:], 40 * len(value) + 60
        if type(value[0]) is str and set(map(type, value)) == {str}:
            return list(value), sum(map(len, value)) + 60 * len(value)
        copies, sizes = zip(*[snapshot(item, depth + 1) for item in value])
        return tuple(copies) if kind is tuple else list(copies), sum(sizes)
    if isinstance(value, dict | Mapping):
        items = {key: snapshot(item, depth + 1) for key, item in value.items()}
        return {key: copy for key, (copy, _) in items.items()}, sum(size for _, size in items.values()) + 200
    if is_image_class(kind):
        return value.copy(), value.width * value.height * 4
    if is_array_class(kind):
        array = as_numpy(value).copy()
        if array.dtype.kind == "O" and array.ndim == 1:
            items, size = snapshot(list(array), depth)
            return np.fromiter(items, object, len(items)), size
        return array, array.nbytes + 120
    return bytes(value) if isinstance(value, bytearray | memoryview) else value, sys.getsizeof(value)


class RowBuffer:
    """Rows waiting to be encoded. Each is copied, since a producer may reuse its dict or its arrays."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._bytes = 0

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, row: Mapping[str, Any]) -> bool:
        """Keep a row, and say whether it is time to drain."""
        if type(row) is not dict and not isinstance(row, Mapping):
            raise ArgumentTypeError(f"A row must be a dict, not {type(row).__name__}.")
        kept, size = dict(row), 250 + 40 * len(row)
        for name, value in kept.items():
            kind = type(value)
            if kind is str:
                size += len(value)
            elif kind not in FIXED:
                kept[name], extra = snapshot(value)
                size += extra
        self.rows.append(kept)
        self._bytes += size
        return self._bytes >= FULL_BYTES

    def drain(self) -> dict[str, list[Any]]:
        """Hand over the rows as columns."""
        rows, self.rows, self._bytes = self.rows, [], 0
        return columns_of(rows)


def columns_of(rows: list[Any], missing: Any = None) -> dict[str, list[Any]]:
    """Turn row dicts into columns. A row that lacks a key gets `missing`."""
    if not rows:
        return {}
    try:
        if len(set(map(len, rows))) == 1:
            return {name: [row[name] for row in rows] for name in rows[0]}
    except KeyError:
        pass
    return {
        name: [row.get(name, missing) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)
    }


def batches_of(rows: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, list[Any]]]:
    """Group rows into dicts of columns of bounded size."""
    buffer = RowBuffer()
    for row in rows:
        if buffer.add(row):
            yield buffer.drain()
    if buffer:
        yield buffer.drain()
