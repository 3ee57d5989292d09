"""A block of JSON Lines through Arrow's parser, where its result is certain to be exact."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from arrowset.errors import SchemaError
from arrowset.values import arrays, types

_MOST_BRACKETS = 2000  # On a line. Arrow's parser recurses without a limit, and this many cannot overflow its stack.
_SMALLEST_THREAD_BLOCK = 2**20


class FastLines:
    """Arrow reads dates out of strings, rounds huge integers and fills absent keys with nulls. Each is caught here."""

    def __init__(self) -> None:
        self._schema: pa.Schema | None = None  # Set once a string was taken for a date.

    def table(self, block: bytes) -> pa.Table | None:
        """Return the block's rows, or None if Python has to parse it."""
        longest = _longest_line_if_safe(block)
        if longest is None:
            return None
        try:
            table = self._parsed(block, longest)
            table.validate(full=True)
        except (pa.ArrowException, SchemaError):
            self._schema = None
            return None
        return (
            table
            if table.num_columns and all(_is_exact(chunk, 0) for column in table.columns for chunk in column.chunks)
            else None
        )

    def _parsed(self, block: bytes, longest: int) -> pa.Table:
        reading = arrow_json.ReadOptions(block_size=max(_SMALLEST_THREAD_BLOCK, longest + 2))
        table = arrow_json.read_json(
            pa.BufferReader(block), reading, arrow_json.ParseOptions(explicit_schema=self._schema)
        )
        for field in table.schema:
            types.plain_type(field.type)  # Refuses what is nested too deeply.
        if not any(pa.types.is_timestamp(part.type) for field in table.schema for part in types.descendants(field)):
            return table
        self._schema = pa.schema(map(_dates_as_text, table.schema))
        return self._parsed(block, longest)


def _longest_line_if_safe(block: bytes) -> int | None:
    """Return the longest line's length, if each line is braced as one object and is not nested deeply."""
    data = np.frombuffer(block, np.uint8)
    ends = np.append(np.flatnonzero(data == ord("\n")), len(data))
    starts = np.append(0, ends[:-1] + 1)
    ends -= (ends > starts) & (data[ends - 1] == ord("\r"))
    starts, ends = starts[ends > starts], ends[ends > starts]
    if not len(starts) or (data[starts] != ord("{")).any() or (data[ends - 1] != ord("}")).any():
        return None
    longest = int((ends - starts).max())
    if longest > 2 * _MOST_BRACKETS:
        opening = np.flatnonzero((data | 0x20) == ord("{"))  # "[" differs from "{" in that bit alone.
        if np.diff(opening.searchsorted(np.append(0, ends))).max() > _MOST_BRACKETS:
            return None
    return longest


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
