"""Text files as blocks of whole lines, in UTF-8."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from arrowset.errors import ArgumentError, FileFormatError
from arrowset.sources.inputs import InputFile
from arrowset.sources.reader import BLOCK_BYTES, Piece, Reader, even_pieces

LONGEST_LINE = 256 * 2**20
TOO_LONG = f"is longer than the limit of {LONGEST_LINE >> 20} MiB."


class LineNumbers:
    """Counts a file's lines only when an error needs a number, and never the same bytes twice."""

    def __init__(self, reader: TextReader, piece: Piece) -> None:
        self._piece, self._counted, self._lines = piece, 0, 1
        whole = piece._replace(start=0, stop=None)
        self._before = reader.raw_blocks(whole._replace(stop=piece.start)) if piece.start else iter(())
        self._blocks = reader.raw_blocks(piece)

    def first_line(self, block: int) -> int:
        """Return the number of the first line of the piece's block number `block`."""
        self._lines += sum(map(count_lines, self._before))
        while self._counted < block:
            self._lines += count_lines(next(self._blocks))
            self._counted += 1
        return self._lines


def count_lines(block: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(b"\r")


@dataclass(frozen=True)
class TextReader(Reader):
    encoding: str = "utf-8"
    encoding_errors: str | None = None

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
            codecs.lookup_error(self.encoding_errors or "strict")
        except LookupError as error:
            raise ArgumentError(f"encoding= or encoding_errors= is wrong: {error}.") from None

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def by_lines(self, file: InputFile) -> list[Piece]:
        """Cut a large file into byte ranges. A line belongs to the range that it starts in."""
        pieces = even_pieces(file, file.size)
        return pieces if len(pieces) > 1 and self._is_utf8 else [Piece(file, file.size)]

    def raw_blocks(self, piece: Piece, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        with piece.file.open() as stream:
            read: Callable[[int], bytes] = stream.read
            readline: Callable[[int], bytes] = stream.readline
            if not self._is_utf8:
                text = io.TextIOWrapper(stream, self.encoding, self.encoding_errors, newline="")
                read, readline = (
                    (lambda count: text.read(count).encode()),
                    (lambda count: text.readline(count).encode()),
                )
            left = piece.stop if piece.stop is None else piece.stop - _seek_line(stream, piece.start)
            while (left is None or left > 0) and (block := read(size if left is None else min(size, left))):
                if not block.endswith(b"\n"):
                    if len(rest := readline(LONGEST_LINE)) >= LONGEST_LINE:
                        raise piece.file.error(f"a line {TOO_LONG}")
                    block += rest
                left = left and left - len(block)
                yield block

    def blocks(
        self, piece: Piece, size: int = BLOCK_BYTES, on_bad_line: Callable[[int, str], None] | None = None
    ) -> Iterator[bytes]:
        """Yield whole lines of valid UTF-8, without a byte-order mark. Lines given to `on_bad_line` come out empty."""
        lines = LineNumbers(self, piece)
        try:
            for number, block in enumerate(self.raw_blocks(piece, size)):
                if number == 0 == piece.start:
                    block = block.removeprefix(codecs.BOM_UTF8)
                    if b"\0" in block[:4] and self._is_utf8:
                        raise wrong_encoding(piece.file, "it is not UTF-8 text", 1)
                if self._is_utf8 and not block.isascii():
                    block = self._checked(block, piece.file, lambda: lines.first_line(number), on_bad_line)  # noqa: B023
                yield block
        except UnicodeError as error:
            raise wrong_encoding(piece.file, error, None) from None

    def _checked(
        self,
        block: bytes,
        file: InputFile,
        first_line: Callable[[], int],
        on_bad_line: Callable[[int, str], None] | None,
    ) -> bytes:
        try:
            text = block.decode("utf-8", self.encoding_errors or "strict")
        except UnicodeDecodeError as error:
            if on_bad_line is None:
                line = first_line() + block.count(b"\n", 0, error.start)
                raise wrong_encoding(file, f"the byte 0x{block[error.start]:02x} is not UTF-8", line) from None
            lines = block.split(b"\n")
            for at, line_bytes in enumerate(lines):
                if line_bytes.decode("utf-8", "ignore").encode() != line_bytes:
                    on_bad_line(first_line() + at, "it is not UTF-8.")
                    lines[at] = b""
            return b"\n".join(lines)
        return block if self.encoding_errors in (None, "strict") else text.encode()


def _seek_line(stream: IO[bytes], start: int) -> int:
    """Go to the first line that starts at `start` or later, and return where that is."""
    if not start:
        return 0
    stream.seek(start - 1)
    return start - 1 + len(stream.readline(LONGEST_LINE))


def wrong_encoding(file: InputFile, problem: object, line: int | None) -> FileFormatError:
    advice = "Pass its encoding, such as encoding='cp1252' or 'utf-16', or pass encoding_errors='replace'."
    return file.error(f"{problem}. {advice}", line)
