"""Split a CSV file into cells: with Arrow while its quotes are in order, and with Python's strict parser otherwise."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from arrowset.sources.csv_layout import CsvOptions, Layout
from arrowset.sources.lines import count_lines
from arrowset.sources.reader import BATCH_BYTES, Reading, parsed_ahead
from arrowset.values import arrays
from arrowset.values.infer import infer


def cell_tables(
    blocks: Iterator[bytes], layout: Layout, options: CsvOptions, reading: Reading
) -> Iterator[list[pa.Array]]:
    """Yield the rows in `blocks`, which start after the header, as columns of text. An empty cell is null."""
    dialect, line, rest = layout.dialect, layout.first_line, list[bytes]()
    is_plain = not (dialect["skipinitialspace"] or dialect["escapechar"] or options.comment)
    whole = _whole_rows(blocks, dialect, rest) if is_plain else iter(())
    parsed = parsed_ahead(lambda rows: (_with_arrow(rows, layout, options), count_lines(rows)), whole)
    tables: list[pa.Table] = []
    size = 0
    for block, (table, lines) in parsed:
        if tables and (table is None or size > BATCH_BYTES):
            yield _joined(tables)
            tables, size = [], 0
        if table is None:
            yield from _with_python(iter([block]), line, layout, options, reading)
        else:
            tables.append(table)
            size += len(block) + 4 * len(table) * table.num_columns
        line += lines
    yield from [_joined(tables)] if tables else ()
    yield from _with_python(chain(rest, blocks), line, layout, options, reading)


def _joined(tables: list[pa.Table]) -> list[pa.Array]:
    """Typing has a fixed cost for each batch, so it gets many blocks at once."""
    return list(map(arrays.whole, pa.concat_tables(tables).columns))


def _whole_rows(blocks: Iterator[bytes], dialect: dict[str, Any], rest: list[bytes]) -> Iterator[bytes]:
    """Yield blocks that end outside quotes, until a quote is out of place. What was read beyond is left in `rest`.

    Arrow's parser would drop a stray quote, or let it swallow the lines that follow.
    """
    quote, allowed, pending = ord(dialect["quotechar"]), np.zeros(256, np.bool_), b""
    allowed[[quote, ord(dialect["delimiter"]), ord("\r"), ord("\n")]] = True
    for block in blocks:
        pending += block
        data, size = np.frombuffer(pending, np.uint8), len(pending)
        if dialect["quoting"] != csv.QUOTE_NONE and len(quotes := np.flatnonzero(data == quote)):
            beside = quotes + 1
            beside[::2] -= 2  # What comes before an opening quote, and after a closing one.
            if not allowed[data.take(beside, mode="clip")].all():
                break
            if len(quotes) % 2:
                breaks = np.flatnonzero(data == ord("\n"))
                size = int(breaks[quotes.searchsorted(breaks) % 2 == 0].max(initial=-1)) + 1
                if not size and len(pending) > BATCH_BYTES:  # Scanning it again for every block would be quadratic.
                    break
        if size:
            yield pending[:size]
        pending = pending[size:]
    rest.append(pending)


def _with_arrow(block: bytes, layout: Layout, options: CsvOptions) -> pa.Table | None:
    dialect, names = layout.dialect, [str(at) for at in range(len(layout.names))]
    quote = dialect["quoting"] != csv.QUOTE_NONE and dialect["quotechar"]
    try:
        return arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            arrow_csv.ParseOptions(
                delimiter=dialect["delimiter"], quote_char=quote, ignore_empty_lines=options.skip_blank_lines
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


def _with_python(
    blocks: Iterator[bytes], first_line: int, layout: Layout, options: CsvOptions, reading: Reading
) -> Iterator[list[pa.Array]]:
    def lines() -> Iterator[str]:
        texts = (text for block in blocks for text in io.StringIO(block.decode(), newline=""))
        for number, text in enumerate(texts, first_line + 1):
            starts_row = number == line  # Inside quotes, a line that looks like a comment is text.
            written.append("\n" if options.comment and starts_row and text.startswith(options.comment) else text)
            yield written[-1]

    reader, width, line = csv.reader(lines(), strict=True, **layout.dialect), len(layout.names), 0
    rows: list[list[str | None]] = []
    written: list[str] = []
    size = 0
    while True:
        line = first_line + reader.line_num + 1
        written.clear()
        try:
            cells = next(reader, None)
        except csv.Error as error:
            problem = f"a quote is not closed, or is out of place ({error}). If quotes are plain text, pass quoting=3."
            if first_line + reader.line_num > line:  # It took other lines with it, so there is no one line to skip.
                raise reading.piece.file.error(problem, line) from None
            reading.broken(line, problem)
            continue
        if cells is None or size > BATCH_BYTES // 4:
            yield [_text_column([row[at] for row in rows]) for at in range(width)]
            rows, size = [], 0
        if cells is None:
            return
        if len(cells) != width and not any(cell.strip(" \t\x1a") for cell in cells):
            rows += [[None] * width] * (not options.skip_blank_lines)
        elif len(cells) < width - _unnamed_at_end(layout) or any(cells[width:]):
            reading.broken(
                line,
                f"it has {len(cells)} cells but the header has {width}, split at {layout.dialect['delimiter']!r}.",
            )
        else:
            rows.append(_with_nulls(cells, written, layout.dialect) + [None] * (width - len(cells)))
            size += sum(map(len, cells)) + 50 * width


def _with_nulls(cells: list[str], written: list[str], dialect: dict[str, Any]) -> list[Any]:
    """Make empty cells null, unless they are quoted. With each pair of quotes doubled, those are no longer empty."""
    if all(cells):
        return cells
    pair, text = 2 * dialect["quotechar"], "".join(written)
    marked = next(csv.reader([text.replace(pair, 2 * pair)], **dialect)) if pair in text else cells
    return [cell if mark else None for cell, mark in zip(cells, marked)]


def _text_column(cells: list[str | None]) -> pa.Array:
    return infer(cells).cast(pa.string())


def _unnamed_at_end(layout: Layout) -> int:
    return next((at for at, cell in enumerate(reversed(layout.header or ())) if cell.strip()), 0)
