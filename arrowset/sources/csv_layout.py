"""How a CSV file is laid out: its separator, where its header is, and its column names."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import pyarrow as pa

from arrowset.errors import ArgumentError, one_of
from arrowset.pipeline.progress import announce
from arrowset.sources.inputs import InputFile
from arrowset.sources.lines import LONGEST_LINE, TextReader
from arrowset.values import arrays, formulas, types

_SEPARATORS = ",\t;|"
_SAMPLE_ROWS = 200
NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_DECIMAL_POINT = re.compile(r"-?\d+\.(\d{1,2}|\d{4,})|-?0\.\d+")
_DECIMAL_COMMA = re.compile(r"-?(\d+|\d{1,3}(\.\d{3})+),(\d{1,2}|\d{4,})|-?0,\d+")


@dataclass(frozen=True)
class CsvOptions(TextReader):
    """These have the names and meanings that `datasets` and pandas give them."""

    sep: str | None = None
    delimiter: str | None = None
    header: int | str | None = "infer"
    names: Sequence[str] | None = None
    column_names: Sequence[str] | None = None
    usecols: Sequence[str | int] | None = None
    skiprows: int = 0
    na_values: Any = None
    keep_default_na: bool = True
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    quotechar: str = '"'
    quoting: int = csv.QUOTE_MINIMAL
    escapechar: str | None = None
    skipinitialspace: bool | None = None
    skip_blank_lines: bool = True
    comment: str | None = None
    unescape_formulas: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        types.require_distinct(self.column_names or self.names or [])
        if isinstance(self.header, str):
            one_of("header", self.header, ("infer",))
        one_of("decimal", self.decimal, (None, ".", ","))
        for name in ("sep", "delimiter", "quotechar", "escapechar", "thousands"):
            if (value := getattr(self, name)) is not None and (len(value) != 1 or not value.isascii()):
                raise ArgumentError(f"{name} must be one ASCII character, not {value!r}.")


class Layout(NamedTuple):
    dialect: dict[str, Any]  # For Python's csv module.
    names: list[str]
    header: list[str] | None  # As it is written.
    first_line: int  # How many lines come before the first row.
    decimal_comma: bool
    has_numbers: bool  # Whether some column starts with nothing but numbers.


class _Row(NamedTuple):
    cells: list[str]
    end: int  # The number of its last line.

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def layout_of(file: InputFile, head: str, options: CsvOptions) -> Layout | None:
    """Work out the layout from the first lines. None if there is nothing in them."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = list(islice(io.StringIO(head, newline=""), options.skiprows + 20 * _SAMPLE_ROWS))
    skipped, given = options.skiprows, options.sep or options.delimiter
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', "".join(lines[skipped : skipped + 1])):  # Excel writes this.
        skipped, given = skipped + 1, given or hint[1]
    lines = [
        "\n" if at < skipped or (options.comment and line.startswith(options.comment)) else line
        for at, line in enumerate(lines)
    ]
    dialect: dict[str, Any] = {"quotechar": options.quotechar, "escapechar": options.escapechar}
    dialect["quoting"] = csv.QUOTE_NONE if options.quoting == csv.QUOTE_NONE else csv.QUOTE_MINIMAL
    dialect["delimiter"] = given or _separator(file, lines, dialect)
    if not (rows := _rows(lines, dialect)):
        return None
    spaced = len(rows[0].cells) > 1 and all(cell.startswith(" ") for row in rows[:2] for cell in row.cells[1:] if cell)
    dialect["skipinitialspace"] = (
        spaced and rows[0].filled > 1 if options.skipinitialspace is None else options.skipinitialspace
    )
    rows, names = _rows(lines, dialect), options.column_names or options.names
    cells = [cell for row in rows for cell in row.cells] if dialect["delimiter"] == ";" else []
    decimal_comma = any(map(_DECIMAL_COMMA.fullmatch, cells)) and not any(map(_DECIMAL_POINT.fullmatch, cells))
    if options.header is None or (names and options.header == "infer"):
        names = names or list(map(str, range(len(rows[0].cells))))
        return Layout(dialect, list(names), None, skipped, decimal_comma, _has_numbers(rows))
    if isinstance(options.header, int) and options.header >= len(rows):
        raise file.error(f"header={options.header}, but it has only {len(rows)} rows.")
    header, *body = rows[options.header if isinstance(options.header, int) else _header_position(file, rows) :]
    names = names or _names(header.cells, options)
    return Layout(dialect, list(names), header.cells, header.end, decimal_comma, _has_numbers(body))


def _has_numbers(rows: list[_Row]) -> bool:
    columns = zip_longest(*(row.cells for row in rows))
    return any(any(cells) and all(map(_is_number, filter(None, cells))) for cells in columns)


def _rows(lines: list[str], dialect: dict[str, Any]) -> list[_Row]:
    reader = csv.reader(lines, **dialect)
    return list(islice((_Row(cells, reader.line_num) for cells in reader if any(map(str.strip, cells))), _SAMPLE_ROWS))


def _separator(file: InputFile, lines: list[str], dialect: dict[str, Any]) -> str:
    """Choose the separator under which the most rows have one width. `csv.Sniffer` guesses wrong on short files."""

    def score(separator: str) -> tuple[Any, ...]:
        rows = _rows(lines, {**dialect, "delimiter": separator, "skipinitialspace": separator != "\t"})
        widths = [len(row.cells) for row in rows] or [1]
        width, count = max(Counter(widths).items(), key=lambda pair: (pair[0] > 1, pair[1]))
        fits_header = width > 1 and widths[0] == width
        fits_most = width > 1 and count > len(widths) / 2
        if not (fits_header or fits_most):
            return (False, False, 0, False, False)
        return fits_most, fits_header, count, separator == "\t", separator == ";" and width > 1

    text = "".join(lines)
    scores = {separator: score(separator) for separator in _SEPARATORS if separator in text}
    best = max(scores, key=scores.__getitem__, default=",")
    return best if any(scores.get(best, ())) else "\t" if file.extension in (".tsv", ".tab") else ","


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


def _header_position(file: InputFile, rows: list[_Row]) -> int:
    """Return which row is the header: the first, unless that is plainly a title."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    titles = 0
    while width > 1 and titles < len(rows) - 1 and _is_title(rows[titles], width):
        titles += 1
    header, body = rows[titles], [row.cells for row in rows[titles + 1 :] if len(row.cells) == len(rows[titles].cells)]
    numeric = [
        name
        for name, *cells in zip(header.cells, *body)
        if sum(map(_is_number, cells)) > sum(bool(c.strip()) for c in cells) / 2
    ]
    if titles:
        set_apart = header.end > rows[titles - 1].end + 1
        if header.filled < 2 or any(map(_is_number, header.cells)) or not (numeric or set_apart):
            raise file.error(
                f"the first line has {rows[0].filled} filled cell(s) but most have {width}. If the lines before line "
                f"{header.end} are a title, pass skiprows={header.end - 1}. If not, pass sep= or header=0.",
                rows[0].end,
            )
        announce(f"{file.name}: taking line {header.end} for the header, and what is above it for a title.")
    counts_columns = [cell for cell in header.cells if cell] == [str(at) for at in range(header.filled)]
    if numeric and all(map(_is_number, numeric)) and not counts_columns:
        raise file.error(
            "this line looks like data, not like column names. Pass column_names=[...], or header=0 if it is.",
            header.end,
        )
    return titles


def _is_title(row: _Row, width: int) -> bool:
    """A title has one cell, or a few in a wide table; a spreadsheet pads it with empty ones."""
    return bool(row.cells[0].strip()) and (row.filled == 1 or row.filled <= width // 3)


def _names(cells: list[str], options: CsvOptions) -> list[str]:
    names: dict[str, None] = {}
    if options.unescape_formulas:
        cells = formulas.unescaped(arrays.from_strings(cells, pa.string())).to_pylist()
    for position, cell in enumerate(cells):
        name = base = cell.strip() or f"Unnamed: {position}"
        copies = 0
        while name in names:
            copies += 1
            name = f"{base}.{copies}"
        names[name] = None
    return list(names)
