"""Reading files as a job: its units are pieces of files."""

from __future__ import annotations

import lzma
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa

from arrowset.errors import ArrowsetError, SchemaError
from arrowset.pipeline.fingerprint import Unhashable, hash_value
from arrowset.pipeline.job import Job, Output, Receipt
from arrowset.sources.inputs import InputFile
from arrowset.sources.reader import PIECE_BYTES, Piece, Reader, Reading
from arrowset.store.files import digest, random_id
from arrowset.store.splits import schema_digest
from arrowset.values import arrays
from arrowset.values.encode import Encoder
from arrowset.values.lazy import lazy
from arrowset.views.rows import Rows

_READING_RULES = 1  # Part of the cache key. Raise it when the same file and options start to give other rows.
_BYTES_TO_OPEN = 2**16  # What opening a file costs, as if it were that much more to read.


@contextmanager
def naming(file: InputFile) -> Iterator[None]:
    """Put the file's name on whatever a parser or a decompressor raises."""
    try:
        yield
    except (ArrowsetError, MemoryError):
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        EOFError,
        NotImplementedError,
        pa.ArrowException,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        raise file.error(f"it cannot be read: {error}") from error


@dataclass
class FileJob(Job):
    """`constants` gives columns that have one value for each file, such as its name."""

    reader: Reader
    files: Sequence[InputFile]
    names: Sequence[str]  # Short, and free of this machine's folders.
    declared: Mapping[str, pa.Field]
    skips: bool
    constants: Mapping[str, tuple[pa.Field, Sequence[object]]] = field(default_factory=dict)
    partitions: Mapping[str, tuple[pa.Field, Sequence[object]]] = field(default_factory=dict)  # Unless a file has them.

    unit = "B"
    runs_user_code = False

    @lazy
    def pieces(self) -> list[tuple[int, Piece]]:
        found = []
        for number, file in enumerate(self.files):
            with naming(file):
                found += [(number, piece) for piece in self.reader.pieces(file)]
        return found

    @property
    def units(self) -> int:  # type: ignore[override]
        return len(self.pieces)

    @lazy
    def _bytes_before(self) -> list[int]:
        return [0, *accumulate(piece.size for _, piece in self.pieces)]

    @lazy
    def _cuts(self) -> list[int]:
        costs = np.array(self._bytes_before) + np.arange(self.units + 1) * _BYTES_TO_OPEN
        each = min(max(costs[-1] // 16, PIECE_BYTES // 16), 4 * PIECE_BYTES)
        return [0, *(np.flatnonzero(np.diff(costs[:-1] // each)) + 1).tolist(), self.units]

    def cuts(self) -> Sequence[int]:
        return self._cuts

    def amount(self, start: int, stop: int) -> float:
        return self._bytes_before[stop] - self._bytes_before[start]

    def describe(self, start: int, stop: int) -> str:
        first, last = self.pieces[start][1].file.name, self.pieces[stop - 1][1].file.name
        return first if first == last else f"{first} to {last}"

    @lazy
    def _reader_hash(self) -> str:
        try:
            return hash_value((type(self.reader).__name__, vars(self.reader)))
        except Unhashable:
            return random_id()

    def key(self) -> Mapping[str, str]:
        constants = [
            (schema_digest(pa.schema([column])), values)
            for column, values in [*self.constants.values(), *self.partitions.values()]
        ]
        options = (
            _READING_RULES,
            self._reader_hash,
            schema_digest(pa.schema(self.declared.values())),
            self.skips,
            constants,
        )
        return {
            "files": digest([(file.location, file.member, file.size, file.stamp) for file in self.files]),
            "options": digest(options),
        }

    def located(self, error: SchemaError, start: int, unit: int) -> Exception:
        stop = next(cut for cut in self._cuts if cut > unit) if start == unit else unit + 1
        return SchemaError(f"{error.reason} It is in {self.describe(unit, stop)}.", error.column, error.row)

    def corrected(self) -> Job | None:
        reader = self.reader.corrected([Reading(piece, self.declared, self.skips) for _, piece in self.pieces])
        return None if reader is None else replace(self, reader=reader)

    def outputs(self, start: int, stop: int, rank: int) -> Iterator[Output]:
        encoder = Encoder(self.declared)
        for unit in range(start, stop):
            number, piece = self.pieces[unit]
            reading, rows = Reading(piece, self.declared, self.skips), 0
            with naming(piece.file):
                for batch in self.reader.batches(reading):
                    try:
                        table = encoder.table(batch, rows)
                    except SchemaError as error:
                        where = piece.file.name + f", counting from its position {piece.start}" * bool(piece.start)
                        raise SchemaError(f"{error.reason} It is in {where}.", error.column, error.row) from None
                    rows += len(table)
                    yield Output(self._with_constants(table, number, piece.file))
            yield Output(None, unit + 1, [{"file": self.names[number], **entry} for entry in reading.skipped])

    def _with_constants(self, table: pa.Table, number: int, file: InputFile) -> pa.Table:
        lacking = {name: pair for name, pair in self.partitions.items() if name not in table.column_names}
        for name, (column, values) in {**lacking, **self.constants}.items() if table.num_columns else ():
            column = self.declared.get(name, column)
            if name in table.column_names:
                raise file.error(f"it has a column {name!r} already. Choose another name for the added column.")
            value = Encoder({name: column}).column(name, [values[number]])[1]
            table = table.append_column(column, value.take(arrays.from_numpy(np.zeros(len(table), np.int64))))
        return table

    def assemble(self, results: Sequence[tuple[Receipt, Rows]]) -> Rows:
        rows = super().assemble(results)
        self.reader.require_settled(rows.schema, self.declared)
        return rows
