"""`filter`: its only output is the numbers of the rows that stay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentTypeError
from arrowset.pipeline.calling import FunctionJob
from arrowset.pipeline.job import Output, Receipt
from arrowset.pipeline.lazy_rows import Chunk
from arrowset.values import arrays
from arrowset.values.formats import TABLE_FORMATS
from arrowset.values.infer import as_numpy, is_array_class
from arrowset.views.concatenated import concatenated
from arrowset.views.indexed import indexed
from arrowset.views.indexes import listed
from arrowset.views.rows import Rows, scan


class FilterJob(FunctionJob):
    def from_rows(self, function: Callable[[Any, Any], Any], chunk: Chunk, deadline: float) -> Output:
        kept, skipped, make_row, first = [], [], self.row_maker(), chunk.rows.start
        in_tables = self.format.type in TABLE_FORMATS
        for index in chunk.rows:
            try:
                verdict = function(make_row(chunk, index - first), index)
            except Exception as error:
                skipped.append(self.skip_or_raise(error, chunk, index, index + 1))
                verdict = False
            if verdict is True or (verdict is not False and _is_true(verdict, in_tables)):
                kept.append(index)
            if monotonic() > deadline:
                break
        return Output(_table(np.array(kept, np.int64)), index + 1, skipped)

    def from_batch(self, chunk: Chunk, batch: Any, result: Any) -> Output:
        mask = _mask(result)
        if mask.shape != (len(chunk.rows),):
            rows = self.describe(chunk.rows.start, chunk.rows.stop)
            raise ArgumentTypeError(
                f"A batched filter must return one boolean a row. For {rows} "
                f"it returned {f'{len(mask)} values' if mask.ndim == 1 else type(result).__name__}."
            )
        return Output(_table(np.flatnonzero(mask) + chunk.rows.start), chunk.rows.stop)

    def assemble(self, results: Sequence[tuple[Receipt, Rows]]) -> Rows:
        kept, total = concatenated([rows for _, rows in results]), self.rows.num_rows
        if kept.num_rows == total:
            return self.rows
        blocks = (arrays.numbers(chunk) for _, table in scan(kept) for chunk in table.column(0).chunks)
        return indexed(self.rows, listed(blocks, kept.num_rows, total))


def _table(rows: arrays.Ints) -> pa.Table:
    return pa.Table.from_arrays([arrays.from_numpy(rows)], ["row"])


def _mask(result: Any) -> arrays.NDArray:
    if isinstance(result, pa.Array | pa.ChunkedArray):
        verdicts = arrays.whole(result).cast(pa.bool_())
        valid = arrays.validity(verdicts)
        return arrays.numbers_or_bits(verdicts) & (True if valid is None else valid)
    if hasattr(result, "fillna"):
        result = result.fillna(False)
    if isinstance(result, list | tuple):
        return np.fromiter(map(bool, result), np.bool_, len(result))
    return as_numpy(result).astype(np.bool_) if is_array_class(type(result)) else np.array(False)


def _is_true(verdict: Any, in_tables: bool) -> bool:
    if hasattr(verdict, "__await__"):
        raise ArgumentTypeError("The function is async. Call it with asyncio.run inside an ordinary function.")
    if isinstance(verdict, pa.Scalar):
        return bool(verdict.as_py())
    return bool(_mask(verdict).all() if in_tables and hasattr(verdict, "__len__") else verdict)
