"""The one gather: read any rows of a column from all shards at once, with no loop over shards.

A tree of nodes mirrors the column's type. Each node has tables that give the address of its buffers in every mapped
record batch. `shard_file.checked_column` has vouched for the buffers' sizes, and every offset is checked here before
it is used, so no content of a file can lead outside that file.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from arrowset.read.memory import BYTES, address_of, copy_ranges, fetch, typed, will_need
from arrowset.store.shard_file import Damage, require_sound
from arrowset.values import arrays, types
from arrowset.values.arrays import Ints, NDArray
from arrowset.values.to_python import to_python

Count: TypeAlias = Any  # How many consecutive rows to read from each start: one int for all, or an array.
RowReader: TypeAlias = Callable[[int, int], Any]
RunReader: TypeAlias = Callable[[int, int, int], list[Any]]

_BAD_OFFSET = "an offset points outside its buffer"
_FEW_ROWS = 24  # Up to here, reading them one by one is quicker than a gather.
_from_buffers = pa.Array.from_buffers


def _fetch_bits(addresses: Ints, rows: Ints) -> NDArray:
    return (fetch(addresses + (rows >> 3), 1).view(np.uint8) >> (rows & 7)) & 1


def _bit(address: int, row: int) -> bool:
    return BYTES[address + (row >> 3)] >> (row & 7) & 1 == 1


def _total(rows: Ints, count: Count) -> int:
    return len(rows) * count if type(count) is int else int(count.sum())


class Node:
    """Reads one level of a type. This base reads nulls, and leaves the values to its subclasses."""

    reads_runs = False  # Whether `_take` handles a count other than 1.

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        self.kind, self.has_nulls = kind, False
        self._validity = np.zeros(batches, np.int64)

    def add(self, batch: int, array: pa.Array) -> None:
        """Record where a checked array's buffers are."""
        buffers = array.buffers()
        if array.null_count:
            self._validity[batch], self.has_nulls = address_of(buffers[0]), True
        self._add(batch, array, buffers)

    def take(self, batches: Ints, rows: Ints, count: Count = 1) -> pa.Array:
        """Return `count` rows from each (record batch, row) on."""
        has_nulls = self.has_nulls
        if (has_nulls or not self.reads_runs) and not (type(count) is int and count == 1):
            counts = np.broadcast_to(count, rows.shape)
            batches, rows, count = np.repeat(batches, counts), arrays.expand(rows, counts), 1
        return self._take(batches, rows, count, arrays.bitmap(self.valid(batches, rows)) if has_nulls else None)

    def valid(self, batches: Ints, rows: Ints) -> NDArray:
        addresses = self._validity[batches]
        valid = addresses == 0
        marked = np.flatnonzero(addresses)
        valid[marked] = _fetch_bits(addresses[marked], rows[marked])
        return valid  # type: ignore[no-any-return]

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        """Have the kernel read the bulk of these runs of rows from the disk."""

    def is_null(self, batch: int, row: int) -> bool:
        address = self._validity.item(batch)
        return address != 0 and not _bit(address, row)

    def reader(self) -> RowReader:
        """Return a function from a record batch and a row to a Python value. It serves batches added later too."""
        return lambda batch, row: self._gathered(batch, row, row + 1)[0]

    def run_reader(self) -> RunReader:
        """Likewise, from a record batch and the start and stop of consecutive rows to a list."""
        read, most = self.reader(), 0 if type(self).reader is Node.reader else _FEW_ROWS
        return lambda batch, start, stop: (
            [read(batch, row) for row in range(start, stop)]
            if stop - start <= most
            else self._gathered(batch, start, stop)
        )

    def _gathered(self, batch: int, start: int, stop: int) -> list[Any]:
        return to_python(self.take(np.array([batch]), np.array([start]), stop - start))

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        raise NotImplementedError

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        raise NotImplementedError


class Nulls(Node):
    def add(self, batch: int, array: pa.Array) -> None:
        pass

    def take(self, batches: Ints, rows: Ints, count: Count = 1) -> pa.Array:
        return pa.nulls(_total(rows, count))

    def reader(self) -> RowReader:
        return lambda batch, row: None


class _Flat(Node):
    """A type whose second buffer holds its values or its offsets."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._data = np.zeros(batches, np.int64)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        self._data[batch] = address_of(buffers[1])


class Booleans(_Flat):
    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        return _from_buffers(self.kind, len(rows), [validity, arrays.bitmap(_fetch_bits(self._data[batches], rows))])

    def reader(self) -> RowReader:
        data = self._data.data
        return lambda batch, row: None if self.has_nulls and self.is_null(batch, row) else _bit(data[batch], row)


class FixedWidth(_Flat):
    reads_runs = True

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._width: int = kind.bit_width // 8

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        width, total = self._width, _total(rows, count)
        starts = self._data[batches] + rows * width
        if type(count) is int:
            data = pa.py_buffer(fetch(starts, width * count))
        else:
            data = copy_ranges(starts, starts + count * width, total * width)
        return _from_buffers(self.kind, total, [validity, data])

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        will_need(self._data[batches] + rows * self._width, counts * self._width)


class Numbers(FixedWidth):
    """The numbers that a memoryview can read, which are all but float16."""

    def reader(self) -> RowReader:
        (values, shift), data = typed(types.NUMBER_DTYPES[self.kind.id]), self._data.data
        return lambda batch, row: (
            None if self.has_nulls and self.is_null(batch, row) else values[(data[batch] >> shift) + row]
        )

    def run_reader(self) -> RunReader:
        (values, shift), data = typed(types.NUMBER_DTYPES[self.kind.id]), self._data.data
        with_nulls = super().run_reader()

        def read(batch: int, start: int, stop: int) -> list[Any]:
            first = data[batch] >> shift
            return with_nulls(batch, start, stop) if self.has_nulls else values[first + start : first + stop].tolist()

        return read


class _Ranges(_Flat):
    """A type whose offsets give each row a range of something else."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._limit = np.zeros(batches, np.int64)
        self._dtype = arrays.offset_dtype(kind)
        self._width = self._dtype.itemsize

    def reader(self) -> RowReader:
        (offsets, shift), data, limits = typed(self._dtype), self._data.data, self._limit.data
        items = self._items_reader()

        def read(batch: int, row: int) -> Any:
            if self.has_nulls and self.is_null(batch, row):
                return None
            at = (data[batch] >> shift) + row
            if not 0 <= (start := offsets[at]) <= (stop := offsets[at + 1]) <= limits[batch]:
                raise Damage(_BAD_OFFSET, batch)
            return items(batch, start, stop)

        return read

    def _items_reader(self) -> Callable[[int, int, int], Any]:
        raise NotImplementedError

    def ranges(self, batches: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """Return each row's start and length."""
        pairs = fetch(self._data[batches] + rows * self._width, 2 * self._width).view(self._dtype).astype(np.int64)
        starts, stops = pairs[::2], pairs[1::2]
        lengths = stops - starts
        wrong = (starts | stops | lengths | (self._limit[batches] - stops)) < 0
        if np.count_nonzero(wrong):
            raise Damage(_BAD_OFFSET, int(batches[wrong][0]))
        return starts, lengths

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        will_need(self._data[batches] + rows * self._width, (counts + 1) * self._width)
        batches, rows, counts = batches[counts > 0], rows[counts > 0], counts[counts > 0]
        first, last = self.ranges(batches, rows)[0], np.add(*self.ranges(batches, rows + counts - 1))
        self._announce_items(batches, first, np.maximum(last - first, 0))

    def _announce_items(self, batches: Ints, starts: Ints, counts: Ints) -> None:
        raise NotImplementedError


class Strings(_Ranges):
    """Text and bytes."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._bytes = np.zeros(batches, np.int64)
        self._is_text = types.is_text(kind)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        self._data[batch], self._bytes[batch] = address_of(buffers[1]), address_of(buffers[2])
        self._limit[batch] = 0 if buffers[2] is None else buffers[2].size

    def _announce_items(self, batches: Ints, starts: Ints, counts: Ints) -> None:
        will_need(self._bytes[batches] + starts, counts)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        starts, lengths = self.ranges(batches, rows)
        offsets = arrays.offsets_from(lengths)
        offset_buffer = arrays.offset_buffer(self.kind, offsets)
        starts = starts + self._bytes[batches]
        data = copy_ranges(starts, starts + lengths, offsets.item(-1))
        array = _from_buffers(self.kind, len(rows), [validity, offset_buffer, data])
        if self._is_text and not arrays.is_ascii(data):
            try:
                require_sound(array)
            except Damage:
                list(map(self.reader(), batches.tolist(), rows.tolist()))  # To name the record batch.
                raise
        return array

    def _items_reader(self) -> Callable[[int, int, int], str | bytes]:
        addresses, is_text = self._bytes.data, self._is_text

        def read(batch: int, start: int, stop: int) -> str | bytes:
            address = addresses[batch]
            data = BYTES[address + start : address + stop].tobytes()
            try:
                return data.decode() if is_text else data
            except UnicodeDecodeError:
                raise Damage("a string is not UTF-8", batch) from None

        return read


class Lists(_Ranges):
    """Lists and maps."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.child = node_for(kind.field(0).type, batches)
        self._is_map = pa.types.is_map(kind)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        values = array.values
        self._data[batch], self._limit[batch] = address_of(buffers[1]), len(values)
        self.child.add(batch, values)

    def _announce_items(self, batches: Ints, starts: Ints, counts: Ints) -> None:
        self.child.announce(batches, starts, counts)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        starts, lengths = self.ranges(batches, rows)
        offsets = arrays.offset_buffer(self.kind, arrays.offsets_from(lengths))
        values = self.child.take(batches, starts, lengths)
        return _from_buffers(self.kind, len(rows), [validity, offsets], children=[values])

    def _items_reader(self) -> RunReader:
        items = self.child.run_reader()
        return (lambda *run: [tuple(entry.values()) for entry in items(*run)]) if self._is_map else items


class FixedLists(Node):
    reads_runs = True

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.child, self._size = node_for(kind.value_type, batches), kind.list_size

    def ranges(self, batches: Ints, rows: Ints) -> tuple[Ints, Ints]:
        return rows * self._size, np.full(len(rows), self._size)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        self.child.add(batch, array.values)

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        self.child.announce(batches, rows * self._size, counts * self._size)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        values = self.child.take(batches, rows * self._size, count * self._size)
        return _from_buffers(self.kind, _total(rows, count), [validity], children=[values])

    def reader(self) -> RowReader:
        items, size = self.child.run_reader(), self._size
        return lambda batch, row: (
            None if self.has_nulls and self.is_null(batch, row) else items(batch, row * size, (row + 1) * size)
        )


class Structs(Node):
    reads_runs = True

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._children = [(child.name, node_for(child.type, batches)) for child in kind]

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        for position, (_, child) in enumerate(self._children):
            child.add(batch, array.field(position))

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        for _, child in self._children:
            child.announce(batches, rows, counts)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        fields = [child.take(batches, rows, count) for _, child in self._children]
        return _from_buffers(self.kind, _total(rows, count), [validity], children=fields)

    def reader(self) -> RowReader:
        fields = [(name, child.reader()) for name, child in self._children]
        return lambda batch, row: (
            None if self.has_nulls and self.is_null(batch, row) else {name: read(batch, row) for name, read in fields}
        )


class Extension(Node):
    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, 0)
        self._storage = node_for(kind.storage_type, batches)

    def add(self, batch: int, array: pa.Array) -> None:
        self._storage.add(batch, array.storage)

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        self._storage.announce(batches, rows, counts)

    def take(self, batches: Ints, rows: Ints, count: Count = 1) -> pa.Array:
        return pa.ExtensionArray.from_storage(self.kind, self._storage.take(batches, rows, count))


class JsonText(Extension):
    def reader(self) -> RowReader:
        text_of = self._storage.reader()

        def read(batch: int, row: int) -> Any:
            try:
                return None if (text := text_of(batch, row)) is None else json.loads(text)
            except (ValueError, RecursionError):
                raise Damage("a Json value cannot be parsed", batch) from None

        return read


class Rare(Node):
    """Unions, which take Arrow's own `take` on each record batch, after a full check."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, 0)
        self.arrays: dict[int, pa.Array] = {}

    def add(self, batch: int, array: pa.Array) -> None:
        require_sound(array)
        self.arrays[batch] = arrays.copied(array)  # A copy, so that it does not keep an evicted shard mapped.

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        found = arrays.groups(batches)
        parts = [self.arrays[batch].take(arrays.from_numpy(rows[places])) for batch, places in found]
        return arrays.whole(arrays.scatter(parts, [places for _, places in found], self.kind))


def node_for(kind: pa.DataType, batches: int) -> Node:
    """Return the tree that reads a column of this type from `batches` record batches."""
    node: type[Node] = FixedWidth
    if types.is_number(kind) and kind != pa.float16():
        node = Numbers
    elif types.is_bytes(kind):
        node = Strings
    elif types.is_extension(kind):
        node = JsonText if types.is_json(kind) else Extension
    elif types.is_list(kind) or pa.types.is_map(kind):
        node = Lists if types.list_size(kind) is None else FixedLists
    elif pa.types.is_struct(kind):
        node = Structs
    elif pa.types.is_boolean(kind):
        node = Booleans
    elif pa.types.is_null(kind):
        node = Nulls
    elif pa.types.is_union(kind):
        node = Rare
    return node(kind, batches)
