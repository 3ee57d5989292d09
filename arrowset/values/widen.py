"""The narrowest type that holds the values of two types unchanged."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.values import arrays, types

_EXACT_IN_FLOAT64 = 2**53
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def widen_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return a schema with every column of every schema, in order of first appearance."""
    fields: dict[str, pa.Field] = {}
    previous = None
    for schema in schemas:
        if previous is not None and (schema is previous or schema.equals(previous, check_metadata=True)):
            continue
        for name in fields.keys() - set(schema.names):
            fields[name] = fields[name].with_nullable(True)
        for field in schema:
            try:
                if field.name in fields:
                    fields[field.name] = widen(fields[field.name], field)
                else:
                    fields[field.name] = field if previous is None else field.with_nullable(True)
            except SchemaError as error:
                raise SchemaError(error.reason, field.name) from None
        previous = schema
    return pa.schema(fields.values())


def require_same_labels(schemas: Iterable[pa.Schema]) -> None:
    """Refuse to put class labels beside plain numbers, which would lose the names."""
    seen: dict[str, Any] = {}
    for schema in {id(schema): schema for schema in schemas}.values():
        for field in schema:
            if not any(pa.types.is_null(part.type) for part in types.descendants(field)):
                names = types.all_label_names(field)
                if bool(seen.setdefault(field.name, names)) != bool(names):
                    raise SchemaError(
                        "it has class names in some of the data only. Use cast_column on the rest.", field.name
                    )


def widen(a: pa.Field, b: pa.Field, in_object: bool = False) -> pa.Field:
    """Return a field for the values of both. Inside an object, types that have nothing in common become Json."""
    if a.equals(b, check_metadata=True):
        return a
    if pa.types.is_null(a.type) or pa.types.is_null(b.type):
        return (b if pa.types.is_null(a.type) else a).with_nullable(True)
    names = types.label_names(a), types.label_names(b)
    if None not in names and names[0] != names[1]:
        raise SchemaError(f"the class names differ: {names[0]} and {names[1]}.")
    kind = _common_type(a.type, b.type, in_object)
    if kind is None:
        if not (in_object and _fits_json(a) and _fits_json(b)):
            raise SchemaError(no_common_type(a.type, b.type))
        kind = types.JSON
    return pa.field(a.name, kind, a.nullable or b.nullable, a.metadata if names[0] == names[1] else None)


def no_common_type(a: object, b: object) -> str:
    return f"no type holds both {a} and {b} values. Convert them, or declare the column as Json in features=."


def _fits_json(field: pa.Field) -> bool:
    checks = (pa.types.is_null, pa.types.is_boolean, pa.types.is_struct, types.is_list)
    checks += (types.is_number, types.is_text, types.is_json)  # type: ignore[assignment]
    return all(any(check(part.type) for check in checks) for part in types.descendants(field))


def _common_type(a: pa.DataType, b: pa.DataType, in_object: bool) -> pa.DataType | None:
    if types.is_json(a) or types.is_json(b):
        return types.JSON if _fits_json(pa.field("", a)) and _fits_json(pa.field("", b)) else None
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        if set(a.names) == set(b.names):
            return pa.struct([widen(child, b.field(child.name), True) for child in a])
        return _common_type(types.JSON, a, True) and _common_type(types.JSON, b, True)
    if types.is_list(a) and types.is_list(b):
        size = types.list_size(a) if types.list_size(a) == types.list_size(b) else None
        child = widen(a.value_field, b.value_field, in_object)
        ragged = a != b and size is None and not types.is_list(child.type)
        if ragged or types.is_tensor(a) != types.is_tensor(b):  # As when both are inferred in one batch.
            child = child.with_name("item")
        return types.list_type(child, size, types.is_large(a) or types.is_large(b))
    return a if a == b else _common_scalar_type(a, b)


def _common_scalar_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if types.is_number(a) and types.is_number(b):
        dtype = np.promote_types(types.NUMBER_DTYPES[a.id], types.NUMBER_DTYPES[b.id])
        signed_and_uint64 = dtype.kind == "f" and pa.types.is_integer(a) and pa.types.is_integer(b)
        return pa.int64() if signed_and_uint64 else pa.from_numpy_dtype(dtype)
    if types.is_bytes(a) and types.is_bytes(b) and types.is_text(a) == types.is_text(b):
        return a if types.is_large(a) else b
    if pa.types.is_timestamp(a) and pa.types.is_timestamp(b) and a.tz and b.tz:
        b = pa.timestamp(b.unit, a.tz)  # The same instants, shown in the first zone.
    if any(check(a) and check(b) for check in (_has_unit, pa.types.is_decimal, pa.types.is_time, pa.types.is_date)):
        try:
            both = [pa.schema([("", a)]), pa.schema([("", b)])]
            return pa.unify_schemas(both, promote_options="permissive").field(0).type
        except pa.ArrowException:
            return None
    return None


def _has_unit(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_duration(kind))


def has_extremes(array: pa.Array) -> bool:
    """Whether widening could change a value: an integer past 2**53, or a time that overflows nanoseconds."""
    kind = array.type
    if pa.types.is_struct(kind):
        return any(has_extremes(array.field(position)) for position in range(kind.num_fields))
    if types.is_list(kind):
        return has_extremes(array.values)
    values: Any
    if kind in (pa.int64(), pa.uint64()):
        values, limit = arrays.numbers(array), _EXACT_IN_FLOAT64
    elif _has_unit(kind):
        values, limit = arrays.numbers(array, np.dtype(np.int64)), (2**63 - 1) // _NANOSECONDS[kind.unit]
    else:
        return False
    return bool(len(values) and (values.max() > limit or int(values.min()) < -limit))
