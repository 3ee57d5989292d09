"""Type a column of CSV cells. What is not plainly a number or a boolean stays text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowset.errors import SchemaError
from arrowset.pipeline.progress import announce
from arrowset.sources.csv_layout import NUMBER, CsvOptions
from arrowset.values import arrays, formulas, types
from arrowset.values.cast import naming_the_row
from arrowset.values.encode import Encoder
from arrowset.values.json_text import decode_json

# A column whose cells so far all mean "no number" is null if numbers follow, and those words if text does. This type
# widens to the first and clashes with the second.
UNDECIDED = pa.int8()

_NO_NUMBER = ("", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "Null", "None", "<NA>", "\\N")
_WITH_COMMA = r"^[-+]?(\d+|\d{1,3}([.,]\d{3})+)([.,]\d+)?$"
_PROBE = 32


class AmbiguousNumber(Exception):
    """A column's cells are numbers with commas, which could mark decimals or thousands."""


def _texts(values: Any) -> pa.Array:
    return arrays.from_strings([str(value) for value in values], pa.string())


def _spellings(values: Any) -> list[Any]:
    """A number stands for both 5 and 5.0."""
    whole = [value for value in values if isinstance(value, int | float) and float(value).is_integer()]
    return [*values, *map(int, whole), *map(float, whole)]


def _nulled(cells: pa.Array, words: pa.Array) -> pa.Array:
    missing = pc.is_in(cells, words)
    if not missing.true_count:
        return cells
    valid, before = ~arrays.numbers_or_bits(missing), arrays.validity(cells)
    cells = arrays.copied(cells) if cells.offset else cells
    return pa.Array.from_buffers(
        cells.type, len(cells), [arrays.bitmap(valid if before is None else valid & before), *cells.buffers()[1:]]
    )


class Typer:
    """Types the columns of one file."""

    def __init__(self, options: CsvOptions, decimal_comma: bool, file_name: str) -> None:
        self._options, self._file_name, self._explained = options, file_name, set[str]()
        self._is_guess = decimal_comma and options.decimal is None and options.thousands is None
        self._decimal = options.decimal or ("," if decimal_comma or options.thousands == "." else ".")
        self._thousands = options.thousands or ("." if self._decimal == "," else None)
        self._no_number = _texts(_NO_NUMBER if options.keep_default_na else [""])
        self._empty_is_text = not options.keep_default_na and options.na_values is None
        self._with_comma: set[str] = set()
        self._with_words: set[str] = set()

    def typed(self, name: str, cells: pa.Array, wanted: pa.Field | None) -> pa.Array:
        """Return the cells with the `wanted` type, or ready to be cast to it, or else with the type that they show."""
        words = self._options.na_values
        words = words.get(name) if isinstance(words, Mapping) else words
        if words is not None:
            cells = _nulled(cells, _texts(_spellings([words] if isinstance(words, str | int | float) else words)))
        if wanted is not None:
            return self._as_wanted(name, cells, wanted)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), UNDECIDED if self._empty_is_text else None)
        head = self._cleaned(cells.slice(0, _PROBE))
        if head.null_count == len(head) or self._shown(head) is not None or _has_commas(head):
            cleaned = self._cleaned(cells)
            if cleaned.null_count == len(cleaned):
                return pa.nulls(len(cells), UNDECIDED)
            if (values := self._shown(cleaned)) is not None:
                self._require_no_bare_point(name, cleaned)
                return values
            is_unsaid = self._options.decimal is None and self._options.thousands is None
            if is_unsaid and name not in self._with_words and _has_commas(cleaned):
                raise AmbiguousNumber(next(cell for cell in cleaned.to_pylist() if cell and "," in cell))
        self._explain(name, cells)
        self._with_words.add(name)
        return self._text(cells)

    def _require_no_bare_point(self, name: str, numbers: pa.Array) -> None:
        """Where the decimal comma is a guess, a point marks thousands only in a column that has shown a comma."""
        if self._is_guess and name not in self._with_comma:
            if pc.match_substring(numbers, ",").true_count:
                self._with_comma.add(name)
            elif pc.match_substring(numbers, ".").true_count:
                raise AmbiguousNumber(next(cell for cell in numbers.to_pylist() if cell and "." in cell))

    def _explain(self, name: str, cells: pa.Array) -> None:
        """Say so if a column stays text although most of its cells are numbers, as under a line of totals."""
        if name not in self._explained:
            self._explained.add(name)
            ends = [cell for cell in [*cells[:_PROBE].to_pylist(), *cells[_PROBE:][-_PROBE:].to_pylist()] if cell]
            odd = [cell for cell in ends if not NUMBER.fullmatch(cell) and cell.strip() not in _NO_NUMBER]
            if odd and 2 * len(odd) < sum(bool(NUMBER.fullmatch(cell)) for cell in ends):
                announce(f"{self._file_name}: column {name!r} is kept as text, because of the cell {odd[0][:40]!r}.")

    def _text(self, cells: pa.Array) -> pa.Array:
        if self._empty_is_text and cells.null_count:
            cells = pc.fill_null(cells, "")
        return formulas.unescaped(cells) if self._options.unescape_formulas else cells

    def _cleaned(self, cells: pa.Array) -> pa.Array:
        """Return the cells without spaces around them, and with the words for "no number" as nulls."""
        first, last, lengths = _edges(cells)
        if (((first - ord("0") > 9) & (first != ord("-"))) | (last - ord("0") > 9) | (lengths == 0)).any():
            spaced = ((first <= ord(" ")) | (last <= ord(" "))).any()
            return _nulled(pc.ascii_trim_whitespace(cells) if spaced else cells, self._no_number)
        return cells

    def _plain_digits(self, cells: pa.Array) -> pa.Array | None:
        """Return numbers with a decimal point and no thousands marks, or None if those marks are out of place."""
        if self._thousands is None:
            return cells
        grouped = rf"^[-+]?\d{{1,3}}(\x{ord(self._thousands):02x}\d{{3}})+({re.escape(self._decimal)}\d*)?$"
        marked = pc.match_substring(cells, self._thousands)
        if marked.true_count and pc.match_substring_regex(cells.filter(marked), grouped).false_count:
            return None
        cells = pc.replace_substring(cells, self._thousands, "") if marked.true_count else cells
        return pc.replace_substring(cells, ",", ".") if self._decimal == "," else cells

    def _shown(self, cleaned: pa.Array) -> pa.Array | None:
        """Return the cells as numbers or booleans if all of them plainly are."""
        if _head(cleaned)[0].lower() in ("true", "false"):
            words = pc.ascii_lower(cleaned)
            return (
                words.cast(pa.bool_())
                if pc.is_in(words.drop_null(), _texts(["true", "false"])).false_count == 0
                else None
            )
        digits = self._plain_digits(cleaned)
        if digits is None or _is_identifier(digits):
            return None
        if all(cell.lstrip("-").isdigit() for cell in _head(digits)):
            with suppress(pa.ArrowInvalid):
                return digits.cast(pa.int64())
        try:
            values = digits.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        huge = digits.filter(arrays.from_numpy(~(np.abs(arrays.numbers(values)) < 2**53)))
        exact = r"(?i)^[-+]?(inf|infinity|nan|\d*\.\d*(e[-+]?\d+)?|\de[-+]?\d{1,3})$"  # Not a long id, and not 12e345.
        return values if not len(huge) or pc.match_substring_regex(huge, exact).false_count == 0 else None

    def _as_wanted(self, name: str, cells: pa.Array, wanted: pa.Field) -> pa.Array:
        kind = wanted.type
        if types.is_bytes(kind) or types.image_options(kind) is not None:
            return self._text(cells)
        if types.label_names(wanted) is not None:
            return cells
        cleaned = self._cleaned(cells)

        def convert(part: pa.Array) -> pa.Array:
            if kind.num_fields or types.is_json(kind):
                return _from_json(part, kind)
            if self._options.date_format and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
                return pc.strptime(part, self._options.date_format, "us").cast(kind)
            if (types.is_number(kind) or pa.types.is_decimal(kind)) and (part := self._plain_digits(part)) is None:
                raise SchemaError("the thousands marks are out of place.")
            if pa.types.is_integer(kind) and pc.match_substring(part, ".").true_count:
                part = pc.replace_substring_regex(part, r"\.0*$", "")  # As pandas writes integers beside a null.
            try:
                return part.cast(kind)
            except pa.ArrowInvalid as error:
                raise SchemaError(
                    f"{error}." + " Pass its form, as in date_format='%d/%m/%Y'." * pa.types.is_temporal(kind)
                ) from None

        return naming_the_row(name, cleaned, convert)


def _from_json(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    values = decode_json(pa.ExtensionArray.from_storage(types.JSON, cells))
    return Encoder({"": pa.field("", kind)}).column("", values)[1]


def _head(cells: pa.Array) -> list[str]:
    """The first cells that are not null."""
    valid = arrays.validity(cells)
    return [
        cell
        for cell in cells.slice(0 if valid is None else int(valid.argmax()), _PROBE).to_pylist()
        if cell is not None
    ]


def _edges(cells: pa.Array) -> tuple[Any, Any, Any]:
    """The first byte, the last byte and the length of each cell that is not null."""
    offsets, data = arrays.offsets_of(cells), np.frombuffer(cells.buffers()[2] or b"\0", np.uint8)
    starts, stops, valid = offsets[:-1], offsets[1:], arrays.validity(cells)
    if valid is not None:
        starts, stops = starts[valid], stops[valid]
    return data.take(starts, mode="clip"), data.take(stops - 1, mode="clip"), stops - starts


def _is_identifier(cells: pa.Array) -> bool:
    """Whether a cell would lose something as a number: the zeros of 00731, the plus of a phone number."""
    first, _, lengths = _edges(cells)
    suspects = (lengths > 1) & ((first == ord("0")) | (first == ord("+")) | (first == ord("-")))
    if not suspects.any():
        return False
    starts, valid = arrays.offsets_of(cells)[:-1], arrays.validity(cells)
    starts, first, lengths = (starts if valid is None else starts[valid])[suspects], first[suspects], lengths[suspects]
    data, signed = np.frombuffer(cells.buffers()[2], np.uint8), first != ord("0")
    digit, following = data[starts + signed], data.take(starts + signed + 1, mode="clip")
    padded = (digit == ord("0")) & (lengths > 1 + signed) & (following != ord(".")) & (following | 0x20 != ord("e"))
    return bool(
        padded.any() or ((first == ord("+")).any() and pc.match_substring_regex(cells, r"^\+\d{5,}$").true_count)
    )


def _has_commas(cells: pa.Array) -> bool:
    return bool(
        pc.match_substring(cells, ",").true_count and pc.match_substring_regex(cells, _WITH_COMMA).false_count == 0
    )
