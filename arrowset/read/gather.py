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

from arrowset.read.memory import address_of, copy_ranges, fetch, typed, will_need
from arrowset.store.shard_file import Damage, require_sound
from arrowset.values import arrays, types
from arrowset.values.arrays import Ints, NDArray
from arrowset.values.to_python import to_python

Count: TypeAlias = Any  # How many consecutive rows to read from each start: one int for all, or an array.
RowReader: TypeAlias = Callable[[int], Any]
RunReader: TypeAlias = Callable[[int, int], list[Any]]

_BAD_OFFSET = "an offset points outside its buffer"
_from_buffers = pa.Array.from_buffers


def _fetch_bits(addresses: Ints, rows: Ints) -> NDArray:
    return (fetch(addresses + (rows >> 3), 1).view(np.uint8) >> (rows & 7)) & 1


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

    def reader(self, batch: int, length: int) -> RowReader:
        """Return a function from a row of one record batch, where this node has `length`, to its Python value."""
        read = self._reader(batch, length)
        if not (address := self._validity.item(batch)):
            return read
        bits = typed(address, (length + 7) >> 3, "B")
        return lambda row: read(row) if bits[row >> 3] >> (row & 7) & 1 else None

    def run_reader(self, batch: int, length: int) -> RunReader:
        """Likewise, from the start and stop of consecutive rows to a list."""
        read = self.reader(batch, length)
        is_quick = type(self)._reader is not Node._reader
        return lambda start, stop: (
            list(map(read, range(start, stop))) if is_quick and stop - start < 32 else self._run(batch, start, stop)
        )

    def _reader(self, batch: int, length: int) -> RowReader:
        return lambda row: self._run(batch, row, row + 1)[0]

    def _run(self, batch: int, start: int, stop: int) -> list[Any]:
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

    def _reader(self, batch: int, length: int) -> RowReader:
        return lambda row: None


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

    def _reader(self, batch: int, length: int) -> RowReader:
        bits = typed(self._data.item(batch), (length + 7) >> 3, "B")
        return lambda row: bits[row >> 3] >> (row & 7) & 1 == 1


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

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._code = types.NUMBER_DTYPES[kind.id].char

    def _reader(self, batch: int, length: int) -> RowReader:
        return typed(self._data.item(batch), length, self._code).__getitem__

    def run_reader(self, batch: int, length: int) -> RunReader:
        if self._validity.item(batch):
            return super().run_reader(batch, length)
        values = typed(self._data.item(batch), length, self._code)
        return lambda start, stop: values[start:stop].tolist()


class _Ranges(_Flat):
    """A type whose offsets give each row a range of something else."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._limit = np.zeros(batches, np.int64)
        self._dtype = arrays.offset_dtype(kind)
        self._width = self._dtype.itemsize

    def _offsets(self, batch: int, length: int) -> memoryview:
        return typed(self._data.item(batch), length + 1, self._dtype.char)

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
                for batch, row in zip(batches.tolist(), rows.tolist()):
                    self.reader(batch, row + 1)(row)
                raise
        return array

    def _reader(self, batch: int, length: int) -> RowReader:
        offsets, limit, is_text = self._offsets(batch, length), self._limit.item(batch), self._is_text
        data = typed(self._bytes.item(batch), limit, "B")

        def read(row: int) -> str | bytes:
            if not 0 <= (start := offsets[row]) <= (stop := offsets[row + 1]) <= limit:
                raise Damage(_BAD_OFFSET, batch)
            try:
                return data[start:stop].tobytes().decode() if is_text else data[start:stop].tobytes()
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

    def _reader(self, batch: int, length: int) -> RowReader:
        offsets, limit = self._offsets(batch, length), self._limit.item(batch)
        items = self.child.run_reader(batch, limit)

        def read(row: int) -> list[Any]:
            if not 0 <= (start := offsets[row]) <= (stop := offsets[row + 1]) <= limit:
                raise Damage(_BAD_OFFSET, batch)
            return items(start, stop)

        return (lambda row: [tuple(entry.values()) for entry in read(row)]) if self._is_map else read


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

    def _reader(self, batch: int, length: int) -> RowReader:
        items, size = self.child.run_reader(batch, length * self._size), self._size
        return lambda row: items(row * size, (row + 1) * size)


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

    def _reader(self, batch: int, length: int) -> RowReader:
        fields = [(name, child.reader(batch, length)) for name, child in self._children]
        return lambda row: {name: read(row) for name, read in fields}


class Extension(Node):
    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._storage = node_for(kind.storage_type, batches)

    def add(self, batch: int, array: pa.Array) -> None:
        self._storage.add(batch, array.storage)

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        self._storage.announce(batches, rows, counts)

    def take(self, batches: Ints, rows: Ints, count: Count = 1) -> pa.Array:
        return pa.ExtensionArray.from_storage(self.kind, self._storage.take(batches, rows, count))


class JsonText(Extension):
    def _reader(self, batch: int, length: int) -> RowReader:
        text_of = self._storage.reader(batch, length)

        def read(row: int) -> Any:
            try:
                return None if (text := text_of(row)) is None else json.loads(text)
            except (ValueError, RecursionError):
                raise Damage("a Json value cannot be parsed", batch) from None

        return read


class Rare(Node):
    """Unions, which take Arrow's own `take` on each record batch, after a full check."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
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
