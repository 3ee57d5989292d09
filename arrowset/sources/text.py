"""Plain text: a row for each line, paragraph or document."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import one_of
from arrowset.sources.inputs import InputFile
from arrowset.sources.lines import LONGEST_LINE, TOO_LONG, TextReader
from arrowset.sources.reader import Piece, Reading
from arrowset.values import arrays


@dataclass(frozen=True)
class Text(TextReader):
    endings = (".txt", ".text")

    sample_by: str = "line"
    keep_linebreaks: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("sample_by", self.sample_by, ("line", "paragraph", "document"))

    def pieces(self, file: InputFile) -> list[Piece]:
        return self.by_lines(file) if self.sample_by == "line" else super().pieces(file)

    def batches(self, reading: Reading) -> Iterator[Any]:
        skips_lines = reading.skips and self.sample_by != "document"
        blocks = map(
            _with_plain_line_ends, self.blocks(reading.piece, on_bad_line=reading.broken if skips_lines else None)
        )
        yield _table([])
        if self.sample_by == "line":
            yield from map(self._lines, blocks)
            return
        rest = bytearray()
        for block in blocks:
            rest += block
            whole = []
            if self.sample_by == "paragraph" and b"\n\n" in rest[-len(block) - 1 :]:
                *whole, rest = rest.split(b"\n\n")
            if len(rest) > LONGEST_LINE:
                raise reading.piece.file.error(f"a {self.sample_by} {TOO_LONG}")
            yield _table([paragraph for paragraph in whole if paragraph])
        yield _table([rest] if rest or self.sample_by == "document" else [])

    def _lines(self, block: bytes) -> pa.Table:
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
        if not self.keep_linebreaks:
            ends -= np.arange(1, len(ends) + 1)
        data = block if self.keep_linebreaks else block.replace(b"\n", b"")
        offsets = np.concatenate([[0], ends, [len(data)] if block and not block.endswith(b"\n") else []]).astype(
            np.int32
        )
        column = pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
        return pa.Table.from_arrays([column], ["text"])


def _with_plain_line_ends(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _table(texts: list[bytearray]) -> pa.Table:
    return pa.Table.from_arrays([arrays.from_strings(texts, pa.binary()).view(pa.string())], ["text"])
