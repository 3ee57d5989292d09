"""What users hand over (lists, arrays, tensors, tables) as an Arrow table that can be stored."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, SchemaError, loaded_class
from arrowset.values import arrays, types
from arrowset.values.arrays import Column
from arrowset.values.cast import cast, cast_column, naming_the_row
from arrowset.values.features import ClassLabel
from arrowset.values.images import encode_image
from arrowset.values.infer import as_numpy, flattened, from_ndarray, infer, is_array_class, lists_of, without_nulls
from arrowset.values.json_text import encode_json
from arrowset.values.to_python import to_python


@dataclass(frozen=True)
class Encoder:
    """Turns batches into tables.

    A `declared` column gets that type or fails. A `preferred` column gets that type if its values fit unchanged, so
    that a rewritten or appended column keeps its dtype. Any other column's type is inferred.
    """

    declared: Mapping[str, pa.Field] = field(default_factory=dict)
    preferred: Mapping[str, pa.Field] = field(default_factory=dict)

    def table(self, batch: Any, first_row: int = 0) -> pa.Table:
        """Encode a mapping of columns, an Arrow table or record batch, or a DataFrame."""
        try:
            pairs = [self.column(name, values, source) for name, values, source in columns_in(batch)]
        except SchemaError as error:
            raise (error if error.row is None else error.shifted(first_row)) from None
        if len({len(column) for _, column in pairs}) > 1:
            raise ArgumentError(f"The columns differ in length: { {f.name: len(column) for f, column in pairs} }.")
        types.require_distinct([f.name for f, _ in pairs])
        return arrays.table_of([column for _, column in pairs], pa.schema([f for f, _ in pairs]))

    def column(self, name: str, values: Any, source: pa.Field | None = None) -> tuple[pa.Field, Column]:
        """Encode one column. `source` is its field, if it came from an Arrow table."""
        if not isinstance(name, str):
            raise ArgumentTypeError(f"Column names must be strings, not {name!r}.")
        values = _sequence(name, values)
        if declared := self.declared.get(name):
            return declared, naming_the_row(name, values, lambda part: _declared_column(part, declared))
        preferred = self.preferred.get(name)
        if isinstance(values, pa.Array | pa.ChunkedArray):
            plain = source or pa.field(name, values.type)
            plain = plain.with_type(types.plain_type(plain.type))
            column = cast_column(values, plain)
        else:
            as_before = isinstance(values, list) and preferred is not None and _belong_in(preferred, values)
            convert = infer if isinstance(values, list) else from_ndarray
            column = naming_the_row(name, values, (lambda part: _declared(part, preferred)) if as_before else convert)
            plain = pa.field(name, column.type)
        if preferred is not None and not plain.metadata:
            narrow = isinstance(values, list)  # Only Python numbers come without a width of their own.
            kept = _as_preferred(column, preferred) if narrow or column.type == preferred.type else None
            if kept is not None and _labels_fit(kept, preferred):
                return preferred.with_nullable(preferred.nullable or kept.null_count > 0), kept
        return plain, column


def is_frame(value: Any) -> bool:
    return isinstance(value, loaded_class("pandas", "DataFrame"))


def columns_in(batch: Any) -> list[tuple[str, Any, pa.Field | None]]:
    if is_frame(batch):
        return [(str(name), series, None) for name, series in batch.items()]
    if isinstance(batch, Mapping):
        return [(name, values, None) for name, values in batch.items()]
    if not isinstance(batch, pa.Table | pa.RecordBatch):
        if not hasattr(batch, "__arrow_c_stream__"):
            raise ArgumentTypeError(f"Expected a dict of columns or an Arrow table, not {type(batch).__name__}.")
        batch = pa.table(batch)
    return [(source.name, column, source) for source, column in zip(batch.schema, batch.columns)]


def _sequence(name: str, values: Any) -> Any:
    """Return a column as a list, a NumPy array or an Arrow column."""
    if isinstance(values, list | pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, loaded_class("pandas", "Series")):
        if values.dtype.name.startswith(("period", "interval")):
            raise SchemaError(f"pandas' {values.dtype} has no Arrow type. Convert it, as with astype(str).", name)
        if values.dtype != object:
            return pa.array(values, from_pandas=True)
        return [None if missing else value for value, missing in zip(values.tolist(), values.isna().tolist())]
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if is_array_class(type(values)) and (array := as_numpy(values)).ndim:
        return array
    if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable) or hasattr(values, "shape"):
        raise ArgumentTypeError(f"Column {name!r} must be a list with one value a row, not {type(values).__name__}.")
    return list(values)


def _declared_column(values: Any, declared: pa.Field) -> Column:
    if isinstance(values, np.ndarray):
        pixels = types.image_options(declared.type) is not None
        values = list(values) if pixels or values.dtype.kind == "O" else from_ndarray(values)
    if isinstance(values, list):
        column = _declared(values, declared)
    else:
        column = arrays.chain([_declared_array(chunk, declared) for chunk in arrays.chunks(values)], declared.type)
    if not _labels_fit(column, declared):
        raise SchemaError("the value is not the number of a class, or -1.")
    return column


def _declared_array(array: pa.Array, declared: pa.Field) -> pa.Array:
    if array.type == declared.type:
        return array
    named_classes = types.all_label_names(declared) and any(
        types.is_text(part.type) for part in types.descendants(pa.field("", types.plain_type(array.type)))
    )
    if named_classes or types.needs_decoding(declared) or types.needs_decoding(pa.field("", array.type)):
        return _declared(to_python(array), declared)
    return cast(array, declared.type)


def _declared(values: list[Any], declared: pa.Field) -> pa.Array:
    kind = declared.type
    if types.is_json(kind):
        return encode_json(values)
    if (names := types.label_names(declared)) is not None:
        numbers = {name: number for number, name in enumerate(names)}
        values = [_class_number(value, numbers) if isinstance(value, str) else value for value in values]
    if not kind.num_fields:
        return cast(infer(values), kind)
    if pa.types.is_union(kind):
        return pa.array(values, kind)
    valid, present = without_nulls(values)
    if len(present) < len(values):
        return arrays.spread(_declared(present, declared), valid)
    if types.image_options(kind) is not None:
        return pa.array([encode_image(value) for value in values], kind)
    if pa.types.is_map(kind) and all(isinstance(value, list | Mapping) for value in values):
        offsets, pairs = flattened([list(value.items()) if isinstance(value, Mapping) else value for value in values])
        entries = kind.field(0).type
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 and pair[0] is not None for pair in pairs):
            raise SchemaError("a map needs (key, value) pairs, with no null key.")
        fields = [_declared([pair[at] for pair in pairs], child) for at, child in enumerate(entries)]
        return arrays.make_list(kind, offsets, arrays.make_struct(entries, len(pairs), fields))
    if types.is_list(kind) and all(isinstance(value, list | tuple) for value in values):
        offsets, items = flattened(values)
        return cast(lists_of(offsets, _declared(items, kind.value_field)), kind)
    if pa.types.is_struct(kind) and all(isinstance(value, Mapping) for value in values):
        if lost := set().union(*values) - set(kind.names):
            raise SchemaError(f"the keys {sorted(map(str, lost))} are not in {kind}.")
        fields = [_declared([value.get(child.name) for value in values], child) for child in kind]
        return arrays.make_struct(kind, len(values), fields)
    return cast(infer(values), kind)


def _class_number(name: str, numbers: dict[str, int]) -> int:
    if name in numbers:
        return numbers[name]
    if name == "-1" or (name.isdecimal() and not any(map(str.isdecimal, numbers))):
        return int(name)
    raise SchemaError(f"{name!r} is not a class of {ClassLabel(names=list(numbers)[:20])}.")


def _labels_fit(column: Column, described: pa.Field) -> bool:
    if not any(part.metadata for part in types.descendants(described)):
        return True
    names = types.label_names(described)
    for chunk in arrays.chunks(column):
        if names is not None:
            labels = arrays.numbers(chunk.drop_null())
            if len(labels) and (labels.min() < -1 or labels.max() >= len(names)):
                return False
        elif types.is_list(chunk.type) or pa.types.is_struct(chunk.type):
            parts = [chunk.flatten()] if types.is_list(chunk.type) else chunk.flatten()
            if not all(map(_labels_fit, parts, types.children(described.type))):
                return False
    return True


def _belong_in(preferred: pa.Field, values: list[Any]) -> bool:
    """Whether these values belong in a column of maps, Json or lists of Json, which inference would not give."""
    kind, sample = preferred.type, values
    if pa.types.is_map(kind):
        return all(isinstance(item, tuple) for value in values if isinstance(value, list) for item in value) and all(
            isinstance(value, list | None) for value in values
        )
    if not types.needs_decoding(preferred):
        return False
    while types.is_list(kind) and all(isinstance(value, list | None) for value in sample):
        kind, sample = kind.value_type, [item for value in sample for item in value or ()]
    return types.is_json(kind) and any(isinstance(value, dict) for value in sample)


def _as_preferred(column: Column, preferred: pa.Field) -> Column | None:
    """Return `column` with the preferred type, if it holds the same kind of values and none would change."""
    if column.type == preferred.type:
        return column
    pairs = list(zip(types.descendants(pa.field("", column.type)), types.descendants(preferred)))
    if not all(_same_kind(found.type, wanted.type) for found, wanted in pairs):
        return None
    try:
        kept = cast(column, preferred.type)
        rounded = any(pa.types.is_floating(found.type) and found.type != wanted.type for found, wanted in pairs)
        return None if rounded and not cast(kept, column.type).equals(column) else kept
    except (SchemaError, pa.ArrowException):
        return None


def _same_kind(found: pa.DataType, wanted: pa.DataType) -> bool:
    if pa.types.is_struct(found) and pa.types.is_struct(wanted):
        return bool(found.names == wanted.names)
    if pa.types.is_timestamp(found) and pa.types.is_timestamp(wanted):
        return bool(found.tz == wanted.tz)
    kinds = (pa.types.is_integer, pa.types.is_floating, types.is_list, types.is_text, pa.types.is_duration)
    return found == wanted or pa.types.is_null(found) or any(check(found) and check(wanted) for check in kinds)
