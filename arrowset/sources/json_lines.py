"""A block of JSON Lines through Arrow's parser, where its result is certain to be exact."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from arrowset.errors import SchemaError
from arrowset.values import arrays, types

_MOST_BRACKETS = 4000  # On a line. Arrow's parser recurses without a limit, and this many cannot overflow its stack.
GIVE_UP = 3  # Blocks in a row that Python had to parse again.


class FastLines:
    """Arrow reads dates out of strings, rounds huge integers and fills absent keys with nulls. Each is caught here."""

    def __init__(self) -> None:
        self.misses = 0
        self._schema: pa.Schema | None = None  # Of an earlier block. Parsing is faster when the types are known.

    def table(self, block: bytes) -> pa.Table | None:
        """Return the block's rows, or None if Python has to parse it."""
        table = self._parsed(block) if self.misses < GIVE_UP and _is_safe(block) else None
        if table and table.num_columns and all(_is_exact(arrays.whole(column), 0) for column in table.columns):
            self.misses = 0
            return table
        self.misses += 1
        return None

    def _parsed(self, block: bytes) -> pa.Table | None:
        with suppress(pa.ArrowException):
            if self._schema is not None:
                return _read(block, self._schema)
        with suppress(pa.ArrowException, SchemaError):
            table = _read(block, None)
            schema = self._schema = pa.schema([_dates_as_text(field) for field in table.schema])
            return table if schema == table.schema else _read(block, schema)
        return None


def _read(block: bytes, schema: pa.Schema | None) -> pa.Table:
    parsing = arrow_json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "error")
    table = arrow_json.read_json(pa.BufferReader(block), arrow_json.ReadOptions(False, len(block) + 1), parsing)
    for field in table.schema:
        types.plain_type(field.type)  # Refuses what is nested too deeply.
    table.validate(full=True)
    return table


def _is_safe(block: bytes) -> bool:
    """Whether each line is braced as one object, and is not nested deeply."""
    data = np.frombuffer(block, np.uint8)
    ends = np.append(np.flatnonzero(data == ord("\n")), len(data))
    starts = np.append(0, ends[:-1] + 1)
    ends -= (ends > starts) & (data.take(ends - 1, mode="clip") == ord("\r")) if block else 0
    starts, ends = starts[ends > starts], ends[ends > starts]
    if not len(starts) or (data[starts] != ord("{")).any() or (data[ends - 1] != ord("}")).any():
        return False
    if (ends - starts).max() <= _MOST_BRACKETS:
        return True
    opening = (data | 0x20) == ord("{")  # "[" differs from "{" in that bit alone.
    return bool(np.diff(np.flatnonzero(opening).searchsorted(np.append(0, ends))).max() <= _MOST_BRACKETS)


def _dates_as_text(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_dates_as_text, kind)))
    if types.is_list(kind):
        return field.with_type(pa.list_(_dates_as_text(kind.value_field)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(kind) else field


def _is_exact(array: pa.Array, depth: int) -> bool:
    """A null below the top may stand for an absent key, so any such null is in doubt."""
    if depth and array.null_count:
        return False
    if pa.types.is_struct(array.type):
        present = array.drop_null() if array.null_count else array
        return array.type.num_fields > 0 and all(_is_exact(child, depth + 1) for child in present.flatten())
    if types.is_list(array.type):
        return _is_exact(arrays.list_parts(array)[1], depth + 1)
    if pa.types.is_floating(array.type) and len(array):
        values = arrays.numbers(array)
        return bool(np.fmax.reduce(values) < 2**53 and np.fmin.reduce(values) > -(2**53))
    return True
