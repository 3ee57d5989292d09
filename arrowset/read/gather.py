"""The one gather: read any rows of a column from all shards at once, with no loop over shards.

A tree of nodes mirrors the column's type. Each node has tables that give the address of its buffers in every mapped
record batch. `shard_file.checked_column` has vouched for the buffers' sizes, and every offset is checked here before
it is used, so no content of a file can lead outside that file.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from arrowset.read.memory import address_of, copy_ranges, fetch, will_need
from arrowset.store.shard_file import Damage, require_sound
from arrowset.values import arrays, types
from arrowset.values.arrays import Ints, NDArray

Count: TypeAlias = Any  # How many consecutive rows to read from each start: one int for all, or an array.

BAD_OFFSET = "an offset points outside its buffer"
NOT_UTF8 = "a string is not UTF-8"
_from_buffers = pa.Array.from_buffers


def _fetch_bits(addresses: Ints, rows: Ints) -> NDArray:
    return (fetch(addresses + (rows >> 3), 1).view(np.uint8) >> (rows & 7)) & 1


def _is_sound(array: pa.Array) -> bool:
    try:
        require_sound(array)
    except Damage:
        return False
    return True


def _total(rows: Ints, count: Count) -> int:
    return len(rows) * count if type(count) is int else int(count.sum())


class Node:
    """Reads one level of a type. This base reads nulls, and leaves the values to its subclasses."""

    reads_runs = False  # Whether `_take` handles a count other than 1.

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        self.kind, self.has_nulls = kind, False
        self.validity = np.zeros(batches, np.int64)

    def add(self, batch: int, array: pa.Array) -> None:
        """Record where a checked array's buffers are."""
        buffers = array.buffers()
        if array.null_count:
            self.validity[batch], self.has_nulls = address_of(buffers[0]), True
        self._add(batch, array, buffers)

    def take(self, batches: Ints, rows: Ints, count: Count = 1) -> pa.Array:
        """Return `count` rows from each (record batch, row) on."""
        has_nulls = self.has_nulls
        if (has_nulls or not self.reads_runs) and not (type(count) is int and count == 1):
            counts = np.broadcast_to(count, rows.shape)
            batches, rows, count = np.repeat(batches, counts), arrays.expand(rows, counts), 1
        return self._take(batches, rows, count, arrays.bitmap(self.valid(batches, rows)) if has_nulls else None)

    def valid(self, batches: Ints, rows: Ints) -> NDArray:
        addresses = self.validity[batches]
        valid = addresses == 0
        marked = np.flatnonzero(addresses)
        valid[marked] = _fetch_bits(addresses[marked], rows[marked])
        return valid  # type: ignore[no-any-return]

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        """Have the kernel read the bulk of these runs of rows from the disk."""

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        raise NotImplementedError

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        raise NotImplementedError


class Nulls(Node):
    def add(self, batch: int, array: pa.Array) -> None:
        pass

    def take(self, batches: Ints, rows: Ints, count: Count = 1) -> pa.Array:
        return pa.nulls(_total(rows, count))


class _Flat(Node):
    """A type whose second buffer holds its values or its offsets."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.data = np.zeros(batches, np.int64)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        self.data[batch] = address_of(buffers[1])


class Booleans(_Flat):
    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        return _from_buffers(self.kind, len(rows), [validity, arrays.bitmap(_fetch_bits(self.data[batches], rows))])


class FixedWidth(_Flat):
    reads_runs = True

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self._width: int = kind.bit_width // 8

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        width, total = self._width, _total(rows, count)
        starts = self.data[batches] + rows * width
        if type(count) is int:
            data = pa.py_buffer(fetch(starts, width * count))
        else:
            data = copy_ranges(starts, starts + count * width, total * width)
        return _from_buffers(self.kind, total, [validity, data])

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        will_need(self.data[batches] + rows * self._width, counts * self._width)


class _Ranges(_Flat):
    """A type whose offsets give each row a range of something else."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.limit = np.zeros(batches, np.int64)
        self.offset_dtype = arrays.offset_dtype(kind)
        self._width = self.offset_dtype.itemsize

    def ranges(self, batches: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """Return each row's start and length."""
        pairs = fetch(self.data[batches] + rows * self._width, 2 * self._width).view(self.offset_dtype).astype(np.int64)
        starts, stops = pairs[::2], pairs[1::2]
        lengths = stops - starts
        wrong = (starts | stops | lengths | (self.limit[batches] - stops)) < 0
        if np.count_nonzero(wrong):
            raise Damage(BAD_OFFSET, int(batches[wrong][0]))
        return starts, lengths

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        will_need(self.data[batches] + rows * self._width, (counts + 1) * self._width)
        batches, rows, counts = batches[counts > 0], rows[counts > 0], counts[counts > 0]
        first, last = self.ranges(batches, rows)[0], np.add(*self.ranges(batches, rows + counts - 1))
        self._announce_items(batches, first, np.maximum(last - first, 0))

    def _announce_items(self, batches: Ints, starts: Ints, counts: Ints) -> None:
        raise NotImplementedError


class Strings(_Ranges):
    """Text and bytes."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.content = np.zeros(batches, np.int64)
        self.is_text = types.is_text(kind)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        self.data[batch], self.content[batch] = address_of(buffers[1]), address_of(buffers[2])
        self.limit[batch] = 0 if buffers[2] is None else buffers[2].size

    def _announce_items(self, batches: Ints, starts: Ints, counts: Ints) -> None:
        will_need(self.content[batches] + starts, counts)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        starts, lengths = self.ranges(batches, rows)
        offsets = arrays.offsets_from(lengths)
        offset_buffer = arrays.offset_buffer(self.kind, offsets)
        starts = starts + self.content[batches]
        data = copy_ranges(starts, starts + lengths, offsets.item(-1))
        array = _from_buffers(self.kind, len(rows), [validity, offset_buffer, data])
        if self.is_text and not arrays.is_ascii(data) and not _is_sound(array):
            row = next(row for row in range(len(array)) if not _is_sound(array.slice(row, 1)))
            raise Damage(NOT_UTF8, batches.item(row))
        return array


class Lists(_Ranges):
    """Lists and maps."""

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.child = node_for(kind.field(0).type, batches)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        values = array.values
        self.data[batch], self.limit[batch] = address_of(buffers[1]), len(values)
        self.child.add(batch, values)

    def _announce_items(self, batches: Ints, starts: Ints, counts: Ints) -> None:
        self.child.announce(batches, starts, counts)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        starts, lengths = self.ranges(batches, rows)
        offsets = arrays.offset_buffer(self.kind, arrays.offsets_from(lengths))
        values = self.child.take(batches, starts, lengths)
        return _from_buffers(self.kind, len(rows), [validity, offsets], children=[values])


class FixedLists(Node):
    reads_runs = True

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.child, self.size = node_for(kind.value_type, batches), kind.list_size

    def ranges(self, batches: Ints, rows: Ints) -> tuple[Ints, Ints]:
        return rows * self.size, np.full(len(rows), self.size)

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        self.child.add(batch, array.values)

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        self.child.announce(batches, rows * self.size, counts * self.size)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        values = self.child.take(batches, rows * self.size, count * self.size)
        return _from_buffers(self.kind, _total(rows, count), [validity], children=[values])


class Structs(Node):
    reads_runs = True

    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, batches)
        self.children = [(child.name, node_for(child.type, batches)) for child in kind]

    def _add(self, batch: int, array: pa.Array, buffers: list[Any]) -> None:
        for position, (_, child) in enumerate(self.children):
            child.add(batch, array.field(position))

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        for _, child in self.children:
            child.announce(batches, rows, counts)

    def _take(self, batches: Ints, rows: Ints, count: Count, validity: pa.Buffer | None) -> pa.Array:
        fields = [child.take(batches, rows, count) for _, child in self.children]
        return _from_buffers(self.kind, _total(rows, count), [validity], children=fields)


class Extension(Node):
    def __init__(self, kind: pa.DataType, batches: int) -> None:
        super().__init__(kind, 0)
        self.storage = node_for(kind.storage_type, batches)

    def add(self, batch: int, array: pa.Array) -> None:
        self.storage.add(batch, array.storage)

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        self.storage.announce(batches, rows, counts)

    def take(self, batches: Ints, rows: Ints, count: Count = 1) -> pa.Array:
        return pa.ExtensionArray.from_storage(self.kind, self.storage.take(batches, rows, count))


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
    if types.is_bytes(kind):
        node = Strings
    elif types.is_extension(kind):
        node = Extension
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
