"""Add, rename, retype and rewrite columns. Only a column whose values change is written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, SchemaError
from arrowset.values import arrays, types
from arrowset.values.encode import Encoder
from arrowset.values.features import ClassLabel
from arrowset.views.by_value import unique_values
from arrowset.views.indexed import Indexed
from arrowset.views.opening import temporary
from arrowset.views.rows import Rows, only, scan
from arrowset.views.stored import Stored
from arrowset.views.zipped import column_groups, zipped


def without(rows: Rows, names: str | Sequence[str]) -> Rows:
    removed = set(types.positions(rows.schema, names))
    return only(rows, [name for position, name in enumerate(rows.schema.names) if position not in removed])


def renamed(rows: Rows, mapping: Mapping[str, str]) -> Rows:
    types.positions(rows.schema, list(mapping))
    names = [mapping.get(name, name) for name in rows.schema.names]
    if not all(isinstance(name, str) and name for name in mapping.values()):
        raise ArgumentError(f"New column names must be text that is not empty, not {list(mapping.values())}.")
    types.require_distinct(names)
    return rows.project(
        pa.schema([field.with_name(name) for field, name in zip(rows.schema, names)]), range(len(names))
    )


def with_column(rows: Rows, name: str, values: Any, declared: Mapping[str, pa.Field]) -> tuple[Rows, str]:
    """Return the rows with one more column, and that column's fingerprint."""
    types.require_distinct([*rows.schema.names, name])
    column, fingerprint = temporary([Encoder(declared).table({name: values})])
    return zipped([rows, column]), fingerprint


def retyped(rows: Rows, declared: Mapping[str, pa.Field]) -> Rows:
    """Give columns new features. Every value is checked."""
    old = {
        name: rows.schema.field(position)
        for name, position in zip(declared, types.positions(rows.schema, list(declared)))
    }
    schema = pa.schema([declared.get(field.name, field) for field in rows.schema])
    changed = [name for name in declared if not old[name].equals(declared[name], check_metadata=True)]
    rewritten = [name for name in changed if old[name].type != declared[name].type and rows.num_rows]
    encoder = Encoder(declared)
    for name in set(changed) - set(rewritten):
        if types.all_label_names(declared[name]):
            for start, table in scan(only(rows, name)):
                encoder.table(table, start)
    if not rewritten:
        return rows.project(schema, range(len(schema)))
    new = temporary(encoder.table(table, start) for start, table in scan(only(rows, rewritten)))[0]
    return _replaced(rows, new).project(schema, range(len(schema)))


def _replaced(rows: Rows, new: Rows) -> Rows:
    return zipped([without(rows, new.schema.names), new], rows.schema.names)


def _require_plain(rows: Rows, name: str) -> None:
    field = only(rows, name).schema.field(0)
    if field.type.num_fields or types.is_extension(field.type) or types.label_names(field) is not None:
        raise ArgumentTypeError(f"Column {name!r} must hold plain values to become class labels.")


def class_names(parts: Sequence[Rows], name: str, include_nulls: bool) -> list[str]:
    """Return the distinct values of a column in all parts as text, sorted."""
    for part in parts:
        _require_plain(part, name)
    return sorted(
        {str(value) for part in parts for value in unique_values(part, name) if include_nulls or value is not None}
    )


def class_encoded(rows: Rows, name: str, label: ClassLabel, include_nulls: bool) -> Rows:
    """Replace each value of a column by the number of the class that has its text for a name."""
    _require_plain(rows, name)
    field, numbers = label.field(name), {text: number for number, text in enumerate(label.names)}

    def encoded(start: int, column: pa.Array) -> pa.Table:
        coded = column.dictionary_encode(null_encoding="encode")
        texts = [None if value is None and not include_nulls else str(value) for value in coded.dictionary.to_pylist()]
        for code, text in enumerate(texts):
            if text is not None and text not in numbers:
                row = int((arrays.numbers(coded.indices) == code).argmax())
                raise SchemaError(f"{text!r} is not one of the names {label.names[:20]}.", name, start + row)
        lookup = Encoder({name: field}).table({name: [None if text is None else numbers[text] for text in texts]})
        return lookup.take(coded.indices)

    if not rows.num_rows:
        return retyped(rows, {name: field})
    return _replaced(
        rows, temporary(encoded(start, arrays.whole(table.column(0))) for start, table in scan(only(rows, name)))[0]
    )


def flattened(rows: Rows) -> Rows:
    """Return the rows with every column group that is not in stored order rewritten."""
    moved = [
        name
        for group in column_groups(rows)
        if not isinstance(group.base if isinstance(group, Indexed) and group.run else group, Stored)
        for name in group.schema.names
    ]
    return (
        _replaced(rows, temporary(table for _, table in scan(only(rows, moved)))[0])
        if moved and rows.num_rows
        else rows
    )
