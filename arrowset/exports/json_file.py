"""JSON out. Floats keep every digit, times are ISO 8601, and bytes are Base64."""

from __future__ import annotations

import base64
import datetime
import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from arrowset.errors import one_of
from arrowset.pipeline.options import only_tuning
from arrowset.values import types
from arrowset.values.to_python import python_converter, rows_of

_ROWS_AT_ONCE = 2048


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
            columns = map(stored_values, schema, table.slice(start, _ROWS_AT_ONCE).columns)
            sink.write((between * written + between.join(map(encode, rows_of(schema.names, columns)))).encode())
            written = True
    sink.write(b"\n" * written if lines else b"]\n")
