"""CSV and its relatives with other separators."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.pipeline.progress import announce
from arrowset.sources.csv_cells import cell_tables
from arrowset.sources.csv_layout import CsvOptions, Layout, layout_of
from arrowset.sources.csv_types import UNDECIDED, AmbiguousNumber, Typer
from arrowset.sources.reader import Reader, Reading, missing_columns
from arrowset.values import arrays
from arrowset.values.cast import cast
from arrowset.values.widen import has_extremes

_HEAD = 2**18


@dataclass(frozen=True)
class Csv(CsvOptions):
    """Each block is typed by its own cells. If blocks disagree, the files are surveyed and read again."""

    endings = (".csv", ".tsv", ".tab")
    reads_any_column_as_text = True

    _settled: Mapping[str, pa.DataType] | None = field(default=None, repr=False)

    def batches(self, reading: Reading) -> Iterator[Any]:
        file, blocks = reading.piece.file, self.blocks(reading.piece)
        first = next(blocks, b"")
        layout = layout_of(file, first[: first.find(b"\n", _HEAD) + 1 or None].decode(), self)
        if layout is None:
            return
        head = islice(io.TextIOWrapper(io.BytesIO(first), "latin-1", newline=""), layout.first_line)
        header_bytes = sum(map(len, head))
        typer, rows = Typer(self, layout.decimal_comma, file.name), 0
        wanted = [
            dict(enumerate(layout.names)).get(at, str(at)) if isinstance(at, int) else at for at in self.usecols or ()
        ]
        missing_columns(file, wanted, layout.names)
        dropped = 0
        for columns in cell_tables(chain([first[header_bytes:]], blocks), layout, self, reading):
            cells = dict(zip(layout.names, self._without_filler(columns, layout)))
            dropped += len(columns[0]) - len(cells[layout.names[0]])
            for name, written in list(zip(layout.names, layout.header or ()))[::-1]:  # Left by a trailing separator.
                is_named = written.strip() or not name.startswith("Unnamed") or name in wanted
                if is_named or arrays.list_lengths(cells[name]).any():
                    break
                del cells[name]
            yield {
                name: self._typed(typer, name, cells[name], reading, rows)
                for name in cells
                if not wanted or name in wanted
            }
            rows += len(next(iter(cells.values())))
        if dropped:
            announce(f"{file.name}: left out {dropped:,} empty or header rows. skip_blank_lines=False keeps them.")

    def _without_filler(self, columns: list[pa.Array], layout: Layout) -> list[pa.Array]:
        """Drop rows whose cells are all empty, and copies of the header where files were joined."""
        if len(columns) < 2 or not len(columns[0]) or not self.skip_blank_lines:
            return columns
        lengths = arrays.list_lengths(columns[0])
        blank = np.flatnonzero(lengths == 0)
        for column in columns:
            if len(blank):
                blank = blank[arrays.list_lengths(column)[blank] == 0]
            if len(blank) and not layout.has_numbers:  # Among text alone, a row of "" is a row of empty strings.
                blank = blank[arrays.numbers_or_bits(column.is_null())[blank]]
        copies = np.flatnonzero(lengths == len(layout.header[0].encode())) if layout.header else lengths[:0]
        for column, name in zip(columns, layout.header or ()):
            if len(copies) and name:
                copies = copies[arrays.equal_to(column.take(arrays.from_numpy(copies)), name)]
        if not len(copies) and not len(blank):
            return columns
        kept = arrays.from_numpy(np.delete(np.arange(len(lengths)), np.append(copies, blank)))
        return [column.take(kept) for column in columns]

    def _typed(self, typer: Typer, name: str, cells: pa.Array, reading: Reading, first_row: int) -> pa.Array:
        settled = (self._settled or {}).get(name)
        wanted = reading.declared.get(name) or (pa.field(name, settled) if settled == pa.string() else None)
        try:
            values = typer.typed(name, cells, wanted)
        except SchemaError as error:
            raise reading.piece.file.error(error.shifted(first_row)) from None
        except AmbiguousNumber as number:
            raise reading.piece.file.error(
                f"column {name!r} holds numbers such as {number.args[0]!r}. Say what the mark means, as in "
                f"decimal=',' or thousands=',', or pass features={{{name!r}: Value('string')}} for text."
            ) from None
        return values if settled is None or wanted is not None else cast(values, settled)

    def require_settled(self, schema: pa.Schema, declared: Mapping[str, pa.Field]) -> None:
        for column in schema:
            if column.type == UNDECIDED and column.name not in declared:
                raise SchemaError("its cells are words that could mean no value.", column.name)

    def corrected(self, readings: Sequence[Reading]) -> Reader | None:
        if self._settled is not None:
            return None
        seen: dict[str, set[Any]] = {}
        for batch in chain.from_iterable(map(self.batches, readings)):
            for name, values in batch.items():
                seen.setdefault(name, set()).add("long integers" if has_extremes(values) else values.type)
        settled = {name: _settled_type(kinds) for name, kinds in seen.items()}
        for name in [
            name
            for name, kinds in seen.items()
            if settled[name] == pa.string() and kinds - {pa.string(), UNDECIDED, pa.null()}
        ]:
            announce(f"column {name!r} is kept as text, because only some of its cells are numbers or booleans.")
        return replace(self, _settled=settled)


def _settled_type(kinds: set[Any]) -> pa.DataType:
    found = kinds - {pa.null(), UNDECIDED}
    if found and found <= {pa.int64(), "long integers"}:
        return pa.int64()
    if found and found <= {pa.int64(), pa.float64()}:
        return pa.float64()
    return pa.bool_() if found == {pa.bool_()} else pa.string()
