"""JSON out. Floats keep every digit, times are ISO 8601, and bytes are Base64."""

from __future__ import annotations

import base64
import datetime
import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import one_of
from arrowset.pipeline.options import only_tuning
from arrowset.values import arrays, types
from arrowset.values.to_python import python_converter, rows_of

_ROWS_AT_ONCE = 16384
_TEXT = pa.large_string()


def as_text(value: Any) -> Any:
    """Spell a value that JSON has no type for."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if type(value) is datetime.timedelta:
        return f"{'-' * (value.days < 0)}P{abs(value).days}DT{abs(value).seconds}.{abs(value).microseconds:06}S"
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def stored_values(field: pa.Field, column: Any) -> list[Any]:
    """Return a column as Python values, with images left as their bytes."""
    has_images = any(types.image_options(part.type) for part in types.descendants(field))
    return column.to_pylist() if has_images else python_converter(field.type)(column)  # type: ignore[no-any-return]


def write(
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    sink: Any,
    *,
    lines: bool = True,
    orient: str = "records",
    force_ascii: bool = False,
    indent: int | None = None,
    **others: Any,
) -> None:
    only_tuning("to_json", others)
    one_of("orient", orient, ("records",))
    spacing = {"indent": indent} if indent and not lines else {"separators": (",", ":")}
    encode = json.JSONEncoder(ensure_ascii=force_ascii, check_circular=False, default=as_text, **spacing).encode
    between, written = "\n" if lines else ",\n", False
    sink.write(b"" if lines else b"[")
    for table in tables:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            part = table.slice(start, _ROWS_AT_ONCE)
            if indent and not lines:
                rows = arrays.from_strings(
                    list(map(encode, rows_of(schema.names, map(stored_values, schema, part.columns)))), pa.string()
                )
            else:
                rows = _objects(schema, list(map(arrays.whole, part.columns)), encode, force_ascii)
            sink.write(between.encode() * written)
            sink.write(_joined(arrays.offsets_from(np.array([len(rows)])), rows, between)[0].as_buffer())
            written = True
    sink.write(b"\n" * written if lines else b"]\n")


def _text(text: str) -> pa.Scalar:
    return arrays.from_strings([text], pa.string()).cast(_TEXT)[0]


def _glued(*parts: Any) -> pa.Array:
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(*(_text(part) if isinstance(part, str) else part for part in (*parts, "")))


def _joined(offsets: Any, texts: pa.Array, separator: str, valid: Any = None) -> pa.Array:
    import pyarrow.compute as pc

    return pc.binary_join(arrays.make_list(pa.large_list(_TEXT), offsets, texts.cast(_TEXT), valid), _text(separator))


def _objects(fields: Iterable[pa.Field], columns: list[pa.Array], encode: Any, force_ascii: bool) -> pa.Array:
    keys = [f"{',' if position else '{'}{encode(field.name)}:" for position, field in enumerate(fields)]
    values = [_texts(field, column, encode, force_ascii) for field, column in zip(fields, columns)]
    return _glued(*chain.from_iterable(zip(keys, values)), "}")


def _texts(field: pa.Field, array: pa.Array, encode: Any, force_ascii: bool) -> pa.Array:
    """Return each value as JSON. Arrow spells integers, plain text and lists of those; Python spells the rest."""
    kind = field.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        texts = array.cast(_TEXT)
    elif types.is_list(kind) and not pa.types.is_floating(kind.value_type):
        offsets, items = arrays.list_parts(array)
        texts = _glued(
            "[",
            _joined(offsets, _texts(kind.value_field, items, encode, force_ascii), ",", arrays.validity(array)),
            "]",
        )
    elif types.is_text(kind) and not _needs_escapes(array, force_ascii):
        texts = _glued('"', array.cast(_TEXT), '"')
    else:
        return arrays.from_strings(list(map(encode, stored_values(field, array))), pa.string()).cast(_TEXT)
    return texts.fill_null(_text("null")) if texts.null_count else texts


def _needs_escapes(array: pa.Array, force_ascii: bool) -> bool:
    offsets = arrays.offsets_of(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return bool(((data < 32) | (data == ord('"')) | (data == ord("\\")) | (force_ascii & (data > 126))).any())
