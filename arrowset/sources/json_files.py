"""JSON Lines and JSON documents."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from arrowset.sources.inputs import InputFile
from arrowset.sources.json_document import Document
from arrowset.sources.json_lines import GIVE_UP, FastLines
from arrowset.sources.lines import LineNumbers, TextReader, wrong_encoding
from arrowset.sources.reader import BLOCK_BYTES, Piece, Reading, parsed_ahead
from arrowset.values import types
from arrowset.values.row_buffer import columns_of

_PYTHON_BYTES = BLOCK_BYTES
_HEAD = 2**16


@dataclass(frozen=True)
class Json(TextReader):
    endings = (".json", ".jsonl", ".ndjson")

    field: str | None = None

    def pieces(self, file: InputFile) -> list[Piece]:
        pieces = self.by_lines(file)
        return pieces if len(pieces) == 1 or self._is_lines(file) else super().pieces(file)

    def batches(self, reading: Reading) -> Iterator[Any]:
        if reading.piece.start or self._is_lines(reading.piece.file):
            return self._line_batches(reading)
        return self._document_batches(reading.piece.file)

    def _chunks(self, file: InputFile, size: int, errors: str | None) -> Iterator[str]:
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        with file.open() as stream:
            text = io.TextIOWrapper(stream, encoding, errors, newline="")
            yield from iter(lambda: text.read(size), "")

    def _is_lines(self, file: InputFile) -> bool:
        """Whether the first line is an object by itself or, in case that one is broken, the second is."""
        head = next(self._chunks(file, _HEAD, "replace"), "").lstrip()
        if self.field is not None or head.startswith("["):
            return False
        lines = [line.rstrip() for line in islice(filter(str.strip, head.split("\n", 100)), 2)]
        return len(lines) < 2 or not head.startswith("{") or any(line[0] == "{" and line[-1] == "}" for line in lines)

    def _line_batches(self, reading: Reading) -> Iterator[Any]:
        numbers, fast = LineNumbers(self, reading.piece), FastLines()
        fast.misses = GIVE_UP * any(
            map(types.needs_decoding, reading.declared.values())
        )  # Only Python keeps 1 beside 1.5.
        blocks = self.blocks(reading.piece, on_bad_line=reading.broken if reading.skips else None)
        for number, (block, table) in enumerate(parsed_ahead(fast.table, blocks)):
            if table is not None:
                yield table
                continue
            rows = []
            for at, line in enumerate(block.decode().split("\n" if b"\n" in block else "\r")):
                row, problem = _parsed_line(line)
                if problem:
                    reading.broken(numbers.first_line(number) + at, problem)
                elif row is not None:
                    rows.append(row)
            yield columns_of(rows)

    def _document_batches(self, file: InputFile) -> Iterator[Any]:
        document, rows = Document(file, self._chunks(file, _PYTHON_BYTES, self.encoding_errors)), []
        try:
            for row in document.rows(self.field):
                if not isinstance(row, dict | str):
                    raise document.error(f"a row must be an object or a string, not {json.dumps(row)[:40]}.")
                rows.append(row if isinstance(row, dict) else {"text": row})
                if document.consumed > _PYTHON_BYTES:
                    yield columns_of(rows)
                    document.consumed, rows = 0, []
        except UnicodeError as error:
            raise wrong_encoding(file, error, None) from None
        yield columns_of(rows)


def _parsed_line(line: str) -> tuple[dict[str, Any] | None, str | None]:
    """Return a line's object, or what is wrong with it. A blank line has neither."""
    try:
        row = json.loads(line.removeprefix("\ufeff"))  # Files that were joined keep their byte-order marks.
    except json.JSONDecodeError as error:
        return None, f"it is not valid JSON: {error.msg} at column {error.colno}." if line.strip(" \t\r\x1a") else None
    except RecursionError:
        return None, types.TOO_DEEP
    except ValueError:
        return None, "a number has too many digits."
    if not isinstance(row, dict):
        return None, f"it holds a JSON {type(row).__name__}, not an object."
    if "\\ud" in line or "\\uD" in line:
        try:
            json.dumps(row, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            return None, "a string holds half of a surrogate pair, which is not Unicode text."
    return row, None
