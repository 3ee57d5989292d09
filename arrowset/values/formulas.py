"""Text that a spreadsheet would run as a formula gets a leading apostrophe in a CSV file, and loses it when read."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from arrowset.values import arrays

# Apostrophes that are there already get one more, so that removing one always gives the text back.
_FORMULA = r"(?s)'*\s*(?:=.|[-+@].*[(|]|[-+][\d.]+\s*[-+*/^&]\s*\d)"


def _starts_with_any(column: pa.Array, characters: bytes) -> bool:
    starts, data = arrays.offsets_of(column)[:-1], np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return bool(len(data)) and bool(np.isin(data.take(starts, mode="clip"), list(characters)).any())


def escaped(column: pa.Array) -> tuple[pa.Array, int]:
    """Return the column with its formulas escaped, and how many there were."""
    if not _starts_with_any(column, b"'=-+@ \t\r\n"):
        return column, 0
    import pyarrow.compute as pc

    count = pc.match_substring_regex(column, f"^{_FORMULA}").true_count
    return (
        pc.replace_substring_regex(column, f"^({_FORMULA})", r"'\1", max_replacements=1) if count else column
    ), count


def unescaped(column: pa.Array) -> pa.Array:
    if not _starts_with_any(column, b"'"):
        return column
    import pyarrow.compute as pc

    return pc.replace_substring_regex(column, f"^'({_FORMULA})", r"\1", max_replacements=1)
