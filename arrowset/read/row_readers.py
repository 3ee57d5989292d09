"""Read single rows as Python values, straight from the gather's address tables.

A reader is a closure for one column, and serves the record batches that are mapped later too. As in the gather, every
offset is checked before it is used. Each reader tests for nulls itself, since a wrapper would cost a call a value.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from arrowset.read.gather import (
    BAD_OFFSET,
    NOT_UTF8,
    Booleans,
    Extension,
    FixedLists,
    FixedWidth,
    Lists,
    Node,
    Nulls,
    Strings,
    Structs,
)
from arrowset.read.memory import BYTES, typed
from arrowset.store.shard_file import Damage
from arrowset.values import types
from arrowset.values.to_python import to_python

RowReader: TypeAlias = Callable[[int, int], Any]  # Of a record batch and a row.
RunReader: TypeAlias = Callable[[int, int, int], Any]  # Of a record batch, a start and a stop.

_FEW_ROWS = 24  # Up to here, reading them one by one is quicker than a gather.


def row_reader(node: Node) -> RowReader:
    return _direct_reader(node) or (lambda batch, row: _gathered(node, batch, row, row + 1)[0])


def _direct_reader(node: Node) -> RowReader | None:
    """The reader that needs no gather, if the type has one."""
    match node:
        case Nulls():
            return lambda batch, row: None
        case Booleans():
            return _boolean_reader(node)
        case FixedWidth() if _has_typed_view(node):
            return _number_reader(node)
        case Strings():
            return _range_reader(node, _bytes_reader(node))
        case Lists():
            return _range_reader(node, _items_reader(node))
        case FixedLists():
            return _fixed_list_reader(node)
        case Structs():
            return _struct_reader(node)
        case Extension() if types.is_json(node.kind):
            return _json_reader(node)
    return None


def _run_reader(node: Node) -> RunReader:
    read = _direct_reader(node)

    def of_any_type(batch: int, start: int, stop: int) -> list[Any]:
        if read is not None and stop - start <= _FEW_ROWS:
            return [read(batch, row) for row in range(start, stop)]
        return _gathered(node, batch, start, stop)

    if not (isinstance(node, FixedWidth) and _has_typed_view(node)):
        return of_any_type
    (values, shift), data = typed(types.NUMBER_DTYPES[node.kind.id]), node.data.data

    def of_numbers(batch: int, start: int, stop: int) -> list[Any]:
        first = data[batch] >> shift
        return of_any_type(batch, start, stop) if node.has_nulls else values[first + start : first + stop].tolist()

    return of_numbers


def _gathered(node: Node, batch: int, start: int, stop: int) -> list[Any]:
    return to_python(node.take(np.array([batch]), np.array([start]), stop - start))


def _has_typed_view(node: FixedWidth) -> bool:
    return bool(types.is_number(node.kind) and node.kind != pa.float16())


def _bit(address: int, row: int) -> bool:
    return BYTES[address + (row >> 3)] >> (row & 7) & 1 == 1


def _is_null(node: Node, batch: int, row: int) -> bool:
    address = node.validity.item(batch)
    return address != 0 and not _bit(address, row)


def _boolean_reader(node: Booleans) -> RowReader:
    data = node.data.data
    return lambda batch, row: None if node.has_nulls and _is_null(node, batch, row) else _bit(data[batch], row)


def _number_reader(node: FixedWidth) -> RowReader:
    (values, shift), data = typed(types.NUMBER_DTYPES[node.kind.id]), node.data.data
    return lambda batch, row: (
        None if node.has_nulls and _is_null(node, batch, row) else values[(data[batch] >> shift) + row]
    )


def _range_reader(node: Strings | Lists, items: RunReader) -> RowReader:
    (offsets, shift), data, limits = typed(node.offset_dtype), node.data.data, node.limit.data

    def read(batch: int, row: int) -> Any:
        if node.has_nulls and _is_null(node, batch, row):
            return None
        at = (data[batch] >> shift) + row
        if not 0 <= (start := offsets[at]) <= (stop := offsets[at + 1]) <= limits[batch]:
            raise Damage(BAD_OFFSET, batch)
        return items(batch, start, stop)

    return read


def _bytes_reader(node: Strings) -> RunReader:
    addresses, is_text = node.content.data, node.is_text

    def read(batch: int, start: int, stop: int) -> str | bytes:
        address = addresses[batch]
        data = BYTES[address + start : address + stop].tobytes()
        try:
            return data.decode() if is_text else data
        except UnicodeDecodeError:
            raise Damage(NOT_UTF8, batch) from None

    return read


def _items_reader(node: Lists) -> RunReader:
    items = _run_reader(node.child)
    return (lambda *run: [tuple(entry.values()) for entry in items(*run)]) if pa.types.is_map(node.kind) else items


def _fixed_list_reader(node: FixedLists) -> RowReader:
    items, size = _run_reader(node.child), node.size
    return lambda batch, row: (
        None if node.has_nulls and _is_null(node, batch, row) else items(batch, row * size, (row + 1) * size)
    )


def _struct_reader(node: Structs) -> RowReader:
    fields = [(name, row_reader(child)) for name, child in node.children]
    return lambda batch, row: (
        None if node.has_nulls and _is_null(node, batch, row) else {name: read(batch, row) for name, read in fields}
    )


def _json_reader(node: Extension) -> RowReader:
    text_of = row_reader(node.storage)

    def read(batch: int, row: int) -> Any:
        try:
            return None if (text := text_of(batch, row)) is None else json.loads(text)
        except (ValueError, RecursionError):
            raise Damage("a Json value cannot be parsed", batch) from None

    return read
