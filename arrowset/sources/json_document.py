"""Stream the rows of JSON that is not one object a line: an array, indented objects, or a field of an object."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from arrowset.sources.inputs import InputFile
from arrowset.sources.lines import LONGEST_LINE, TOO_LONG
from arrowset.values import types

_SPACE = re.compile(r"[ \t\r\n]*")
_decode = json.JSONDecoder().raw_decode


class Document:
    """Walks the outer brackets. Python's own parser reads each value inside them."""

    def __init__(self, file: InputFile, chunks: Iterator[str]) -> None:
        self._file, self._chunks = file, chunks
        self._text, self._at, self._lines_before = "", 0, 0
        self.consumed = 0  # Characters, so that a caller can bound its batches.

    def _more(self) -> bool:
        """Read on, at least doubling what is pending, so that a long value is not parsed over and over."""
        pending = [self._text[self._at :]]
        while sum(map(len, pending)) <= 2 * len(pending[0]) and (chunk := next(self._chunks, None)) is not None:
            pending.append(chunk)
        if len(pending) > 1:
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = "".join(pending), 0
        return len(pending) > 1

    def error(self, problem: str, at: int | None = None) -> Exception:
        return self._file.error(
            problem, self._lines_before + self._text.count("\n", 0, self._at if at is None else at) + 1
        )

    def peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def expect(self, characters: str) -> str:
        found = self.peek()
        if not found or found not in characters:
            raise self.error(
                f"expected {' or '.join(map(repr, characters))}, but found {found or 'the end of the file'!r}."
            )
        self._at += 1
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
                if end < len(self._text) - 32 or not self._more():  # A number may go on in the next chunk.
                    self.consumed, self._at = self.consumed + end - self._at, end
                    return value
            except RecursionError:
                raise self.error(types.TOO_DEEP) from None
            except json.JSONDecodeError as error:
                cut_short = error.pos > len(self._text) - 32 or error.msg.startswith("Unterminated")
                if cut_short and len(self._text) - self._at > LONGEST_LINE:
                    raise self.error(
                        f"a value {TOO_LONG} If the rows are inside it, name their key with field=."
                    ) from None
                if not (cut_short and self._more()):
                    raise self.error(f"it is not valid JSON: {error.msg}.", error.pos) from None
            except ValueError as error:
                raise self.error(f"it is not valid JSON: {error}.") from None

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        self.expect(opening)
        if self.peek() == closing:
            self.expect(closing)
            return
        yield
        while self.expect("," + closing) == ",":
            yield

    def rows(self, field: str | None) -> Iterator[Any]:
        while first := self.peek():
            if field is not None:
                yield from self._field(field)
            elif first == "[":
                yield from (self.value() for _ in self._items("[", "]"))
            else:
                yield self.value()

    def _field(self, field: str) -> Iterator[Any]:
        keys = []
        for _ in self._items("{", "}"):
            keys.append(self.value())
            self.expect(":")
            if self.peek() == "[":
                items = (self.value() for _ in self._items("[", "]"))
                yield from (item for item in items if keys[-1] == field)
            elif (columns := self.value()) is not None and keys[-1] == field:
                lengths = (
                    {len(c) if isinstance(c, list) else -1 for c in columns.values()}
                    if isinstance(columns, dict)
                    else {-1}
                )
                if len(lengths) != 1 or -1 in lengths:
                    raise self.error(f"the field {field!r} is neither a list of rows nor an object of columns.")
                yield from (dict(zip(columns, row)) for row in zip(*columns.values(), strict=True))
        if field not in keys:
            raise self._file.error(f"it has no field {field!r}, only {keys[:20]}.")
