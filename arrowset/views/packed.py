"""Token lists packed to one length. Tokens are gathered from their rows when a pack is read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, SchemaError, one_of, whole_number
from arrowset.values import arrays, types
from arrowset.values.arrays import Column, Ints, NDArray
from arrowset.views.pack_plans import WINDOW, BestFit, Cut
from arrowset.views.rows import Rows, only

_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Packing:
    """The arguments of `Dataset.pack`."""

    columns: Sequence[str]
    length: int
    strategy: str
    separator: Any
    overlong: str | None
    pad: Any
    drop_last: bool
    position_ids: bool

    def __post_init__(self) -> None:
        whole_number("length", self.length, 1)
        one_of("strategy", self.strategy, ("concat", "best_fit"))
        cuts = self.strategy == "concat"
        one_of("overlong", self.overlong, (None, "split") if cuts else (None, "error", "split", "truncate", "drop"))
        if self.drop_last and not cuts:
            raise ArgumentError("drop_last applies to strategy='concat'. Best fit has no last pack that is short.")
        if not self.columns:
            raise ArgumentError("pack needs at least one column.")


def fill_values(argument: str, given: Any, fields: Sequence[pa.Field]) -> list[Any] | None:
    """Return a separator or a pad value for each column, as that column's dtype."""
    if given is None:
        return None
    names = [field.name for field in fields]
    by_name = given if isinstance(given, Mapping) else {names[0]: given}
    if set(by_name) != set(names):
        raise ArgumentError(f"{argument} needs a value for each column, as in {dict.fromkeys(names, 0)}.")
    return [arrays.exactly(by_name[field.name], _dtype(field), f"{argument} of {field.name!r}") for field in fields]


def _dtype(field: pa.Field) -> np.dtype[Any]:
    items = field.type.value_type if types.is_list(field.type) else None
    if items is None or not (types.is_number(items) or pa.types.is_boolean(items)):
        raise ArgumentTypeError(f"pack needs lists of numbers, but column {field.name!r} is {field.type}.")
    return types.NUMBER_DTYPES.get(items.id, np.dtype(np.bool_))


class Packed(Rows):
    def __init__(self, rows: Rows, packing: Packing) -> None:
        self.children, self.length = [only(rows, name) for name in packing.columns], packing.length
        fields = [child.schema.field(0) for child in self.children]
        self.dtypes, self.with_positions = list(map(_dtype, fields)), packing.position_ids
        self.separators = fill_values("separator", packing.separator, fields)
        self.pads = fill_values("pad", packing.pad, fields)
        described = [pa.field(field.name, pa.list_(field.type.value_field.with_name("item"))) for field in fields]
        self.schema = pa.schema(described + [pa.field("position_ids", pa.list_(pa.int32()))] * packing.position_ids)
        types.require_distinct(self.schema.names)
        extra = int(self.separators is not None)
        self.plan: Cut | BestFit
        if packing.strategy == "concat":
            self.plan = Cut(self._row_lengths(), rows.num_rows, self.length, extra, packing.drop_last)
        else:
            self.plan = BestFit(self._row_lengths(), self.length, extra, packing.overlong or "error")
        self.num_rows = self.plan.packs
        fills = [
            None if values is None else [value.item() for value in values] for values in (self.separators, self.pads)
        ]
        self.recipe = [
            self.schema.names,
            int(self.length),
            packing.strategy,
            packing.overlong,
            bool(packing.drop_last),
            fills,
        ]

    def _row_lengths(self) -> Iterator[Ints]:
        total = self.children[0].num_rows
        for start in range(0, total, WINDOW):
            steps = np.array_split(
                np.arange(start, min(start + WINDOW, total)), -(-min(WINDOW, total - start) // _ROWS_AT_ONCE)
            )
            first, *others = (np.concatenate([child.lengths(step) for step in steps]) for child in self.children)
            for child, lengths in zip(self.children[1:], others):
                if len(differing := np.flatnonzero(lengths != first)):
                    row = int(differing[0])
                    reason = f"it has {lengths[row]} items but {self.schema.names[0]!r} has {first[row]}."
                    raise SchemaError(reason, child.schema.names[0], start + row)
            yield first

    def take(self, indices: Ints) -> list[Column]:
        per_pack, rows, starts, counts = self.plan.pieces(indices)
        piece_offsets = arrays.offsets_from(counts)
        offsets = piece_offsets[arrays.offsets_from(per_pack)]
        stored = counts
        if self.separators is not None:
            stored = np.minimum(counts, self.children[0].lengths(rows) - starts)
        columns = []
        for position, child in enumerate(self.children):
            tokens = child.windows(rows, starts, stored)
            if tokens.null_count:
                raise SchemaError("a list holds a null, which cannot be packed.", child.schema.names[0])
            values = arrays.numbers_or_bits(tokens)
            if self.separators is not None:
                values = np.insert(values, np.cumsum(stored)[stored < counts], self.separators[position])
            columns.append(self._lists(position, values, offsets, None if self.pads is None else self.pads[position]))
        if self.with_positions:
            positions = arrays.expand(np.zeros_like(counts), counts).astype(np.int32)
            columns.append(self._lists(len(columns), positions, offsets, None if self.pads is None else 0))
        return columns

    def _lists(self, position: int, values: NDArray, offsets: Ints, pad: Any) -> pa.Array:
        if pad is not None:
            values = arrays.padded(values, np.diff(offsets), self.length, pad)[0].reshape(-1)
            offsets = np.arange(len(offsets)) * self.length
        return arrays.make_list(self.schema.field(position).type, offsets, arrays.from_numpy(values))

    def prefetch(self, indices: Ints) -> None:
        rows = self.plan.pieces(indices).rows
        for child in self.children:
            child.prefetch(rows)

    @property
    def row_bytes(self) -> float:
        return self.length * (sum(dtype.itemsize for dtype in self.dtypes) + 4 * self.with_positions)
