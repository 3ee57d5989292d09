"""Split a CSV file into cells: with Arrow while its quotes are in order, and with Python's strict parser otherwise."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from arrowset.sources.csv_layout import CsvOptions, Layout
from arrowset.sources.lines import LONGEST_LINE, count_lines
from arrowset.sources.reader import BATCH_BYTES, Reading
from arrowset.values import arrays
from arrowset.values.infer import infer

_SMALLEST_THREAD_BLOCK = 2**21


def cell_tables(
    blocks: Iterator[bytes], layout: Layout, options: CsvOptions, reading: Reading
) -> Iterator[list[pa.Array]]:
    """Yield the rows in `blocks`, which start after the header, as columns of text. An empty cell is null."""
    dialect, line, pending = layout.dialect, layout.first_line, b""
    plain = not (dialect["skipinitialspace"] or dialect["escapechar"] or options.comment)
    for block in blocks:
        pending += block
        whole = _whole_rows(pending, dialect) if plain and len(pending) <= LONGEST_LINE + 2 * BATCH_BYTES else None
        columns = None if whole is None else _with_arrow(pending, *whole[:2], layout, options)
        if whole is None or columns is None:
            break
        yield columns
        line, pending = line + whole[2], pending[whole[0] :]
    if pending:
        yield from _with_python(chain([pending], blocks), line, layout, options, reading)


def _whole_rows(block: bytes, dialect: dict[str, object]) -> tuple[int, int, int] | None:
    """Return the bytes of the complete rows, the longest row, and the lines. None unless every quote is in order.

    Arrow's parser would drop a stray quote, or let it swallow the lines that follow.
    """
    data, quote = np.frombuffer(block, np.uint8), ord(str(dialect["quotechar"]))
    breaks = ends = np.flatnonzero(data == ord("\n"))
    if dialect["quoting"] != csv.QUOTE_NONE and len(quotes := np.flatnonzero(data == quote)):
        allowed = np.zeros(256, np.bool_)
        allowed[[quote, ord(str(dialect["delimiter"])), ord("\r"), ord("\n")]] = True
        beside = quotes + 1
        beside[::2] -= 2
        if not allowed[data.take(beside, mode="clip")].all():
            return None
        ends = breaks[quotes.searchsorted(breaks) % 2 == 0]
        if len(quotes) % 2:
            size = int(ends[-1]) + 1 if len(ends) else 0
            return size, int(np.diff(ends, prepend=0).max(initial=0)), int(breaks.searchsorted(size))
    return len(block), int(np.diff(ends, prepend=0, append=len(block)).max()), len(breaks) or count_lines(block)


def _with_arrow(block: bytes, size: int, longest: int, layout: Layout, options: CsvOptions) -> list[pa.Array] | None:
    dialect, names = layout.dialect, [str(at) for at in range(len(layout.names))]
    if not size:
        return [pa.nulls(0, pa.string()) for _ in names]
    quote = dialect["quoting"] != csv.QUOTE_NONE and dialect["quotechar"].encode() in block and dialect["quotechar"]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(block)[:size]),
            arrow_csv.ReadOptions(column_names=names, block_size=max(_SMALLEST_THREAD_BLOCK, longest + 2)),
            arrow_csv.ParseOptions(
                delimiter=dialect["delimiter"],
                quote_char=quote,
                newlines_in_values=bool(quote),
                ignore_empty_lines=options.skip_blank_lines,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(map(arrays.whole, table.columns))


def _with_python(
    blocks: Iterator[bytes], first_line: int, layout: Layout, options: CsvOptions, reading: Reading
) -> Iterator[list[pa.Array]]:
    lines = (line for block in blocks for line in io.StringIO(block.decode(), newline=""))
    if options.comment:
        lines = ("\n" if line.startswith(options.comment) else line for line in lines)
    reader, width = csv.reader(lines, strict=True, **layout.dialect), len(layout.names)
    rows: list[list[str]] = []
    size = 0
    while True:
        line = first_line + reader.line_num + 1
        try:
            cells = next(reader, None)
        except csv.Error as error:
            problem = f"a quote is not closed, or is out of place ({error}). If quotes are plain text, pass quoting=3."
            if first_line + reader.line_num > line:  # It took other lines with it, so there is no one line to skip.
                raise reading.piece.file.error(problem, line) from None
            reading.broken(line, problem)
            continue
        if cells is None or size > BATCH_BYTES // 4:
            yield [_text_column([row[at] or None for row in rows]) for at in range(width)]
            rows, size = [], 0
        if cells is None:
            return
        if len(cells) != width and not any(cell.strip(" \t\x1a") for cell in cells):
            rows += [[""] * width] * (not options.skip_blank_lines)
        elif len(cells) < width - _unnamed_at_end(layout) or any(cells[width:]):
            reading.broken(
                line,
                f"it has {len(cells)} cells but the header has {width}, split at {layout.dialect['delimiter']!r}.",
            )
        else:
            rows.append(cells + [""] * (width - len(cells)))
            size += sum(map(len, cells)) + 50 * width


def _text_column(cells: list[str | None]) -> pa.Array:
    return infer(cells).cast(pa.string())


def _unnamed_at_end(layout: Layout) -> int:
    return next((at for at, cell in enumerate(reversed(layout.header or ())) if cell.strip()), 0)
