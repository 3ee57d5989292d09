"""One column of a set of shards, whose physical type may differ from shard to shard."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from arrowset.read.gather import Node, node_for
from arrowset.read.row_readers import RowReader, row_reader
from arrowset.values import arrays, types
from arrowset.values.arrays import Column, Ints
from arrowset.values.cast import cast_column
from arrowset.values.to_python import python_converter


class MappedColumn:
    """A gather tree for each physical type, so that no shard is ever read as a type that it does not have."""

    def __init__(self, batches: int) -> None:
        self.nodes: list[Node] = []
        self.node_of = np.zeros(batches, np.int32)  # For each record batch, 1 + its node; 0 until it is mapped.
        self.missing = batches

    def add(self, batch: int, array: pa.Array) -> None:
        kind = array.type
        which = next((at for at, node in enumerate(self.nodes) if node.kind == kind), len(self.nodes))
        if which == len(self.nodes):
            self.nodes.append(node_for(kind, len(self.node_of)))
        self.nodes[which].add(batch, array)
        self.node_of[batch] = which + 1  # Last, since readers take no lock.
        self.missing -= 1

    def forget(self, start: int, stop: int) -> None:
        self.missing += int(np.count_nonzero(self.node_of[start:stop]))
        self.node_of[start:stop] = 0

    def has(self, batches: Ints) -> bool:
        return not self.missing or np.count_nonzero(self.node_of[batches]) == len(batches)

    def take(self, batches: Ints, rows: Ints, field: pa.Field) -> Column:
        if len(self.nodes) == 1:
            return cast_column(self.nodes[0].take(batches, rows), field)
        found = arrays.groups(self.node_of[batches])
        parts = [cast_column(self.nodes[which - 1].take(batches[at], rows[at]), field) for which, at in found]
        return arrays.scatter(parts, [at for _, at in found], field.type)

    def announce(self, batches: Ints, rows: Ints, counts: Ints) -> None:
        for which, at in arrays.groups(self.node_of[batches]):
            self.nodes[which - 1].announce(batches[at], rows[at], counts[at])

    def value_reader(self, field: pa.Field) -> RowReader:
        """Return a function from (record batch, row) to a Python value. It serves the nodes that exist now."""
        convert = python_converter(field.type)

        def converting(node: Node) -> RowReader:
            if node.kind == field.type and not any(map(types.has_images, (field, field.with_type(node.kind)))):
                return row_reader(node)
            return lambda batch, row: convert(cast_column(node.take(np.array([batch]), np.array([row])), field))[0]

        readers, node_of = [converting(node) for node in self.nodes], self.node_of
        return readers[0] if len(readers) == 1 else lambda batch, row: readers[node_of.item(batch) - 1](batch, row)
