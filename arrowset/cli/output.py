"""What a command has to say, as text or as JSON."""

from __future__ import annotations

import json
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from arrowset.exports.display import printable
from arrowset.exports.json_file import as_text


class Said(NamedTuple):
    text: str
    value: Any


def show(said: Said, as_json: bool) -> None:
    text = json.dumps(said.value, default=as_text) if as_json else said.text
    print(text.encode(sys.stdout.encoding or "utf-8", "replace").decode(sys.stdout.encoding or "utf-8"), flush=True)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[printable(str(cell)) for cell in line] for line in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(line, widths)).rstrip() for line in lines
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
