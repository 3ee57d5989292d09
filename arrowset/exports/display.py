"""Datasets for people to read: in a terminal and in a notebook."""

from __future__ import annotations

import reprlib
from typing import Any

import pyarrow as pa

from arrowset.values import types
from arrowset.values.features import feature_of
from arrowset.values.formats import Format
from arrowset.values.to_python import python_converter
from arrowset.views.rows import Rows, read

_MOST_COLUMNS = 40


def printable(text: str) -> str:
    """Spell out control characters, so that data cannot move the cursor or restyle a terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(text: str, width: int) -> str:
    text = printable(text[: width + 1])
    return text if len(text) <= width else f"{text[: width - 1]}…"


def summary(schema: pa.Schema, num_rows: int, form: Format) -> str:
    lines = [
        f"        {field.name!r}: {shortened(repr(feature_of(field)), 100)}," for field in list(schema)[:_MOST_COLUMNS]
    ]
    lines += [f"        ... and {len(schema) - _MOST_COLUMNS} more"] * (len(schema) > _MOST_COLUMNS)
    shown_as = "a transform" if form.transform else form.type
    closing = [f"    format: {shown_as},"] * bool(shown_as)
    return "\n".join(["Dataset({", f"    num_rows: {num_rows:_},", "    features: {", *lines, "    },", *closing, "})"])


def cells(rows: Rows, count: int, width: int) -> list[list[str]]:
    """Return the first rows as short text."""
    brief = reprlib.Repr()
    brief.maxlist = brief.maxdict = 12
    brief.maxstring = brief.maxother = width

    def shown(value: Any, names: list[str] | None) -> str:
        if names is not None and value is not None and 0 <= value < len(names):
            return f"{value} ({names[value]})"
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        return brief.repr(value) if isinstance(value, list | dict) else str(value)

    columns = []
    for field, column in zip(rows.schema, read(rows, range(min(count, rows.num_rows)))):
        if types.image_options(field.type) is not None:
            values = [image and f"<image, {len(image['bytes'] or b''):,} bytes>" for image in column.to_pylist()]
        else:
            values = python_converter(field.type)(column)
        columns.append([shortened(shown(value, types.label_names(field)), width) for value in values])
    return [list(row) for row in zip(*columns)]


def html_preview(rows: Rows) -> str:
    from html import escape

    head = "".join(
        f"<th>{escape(field.name)}<br><small>{escape(shortened(repr(feature_of(field)), 40))}</small></th>"
        for field in rows.schema
    )
    body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in cells(rows, 5, 120))
    caption = f"Dataset: {rows.num_rows:,} rows, {len(rows.schema)} columns"
    classes = "tex2jax_ignore mathjax_ignore"  # Or a notebook would typeset what stands between dollar signs.
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="{classes}"><p>{caption}</p>{table}</div>'
