"""What a file format's reader is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from arrowset.sources.inputs import InputFile

PIECE_BYTES = 64 * 2**20
BATCH_BYTES = 16 * 2**20


class Piece(NamedTuple):
    """Part of a file that can be read by itself. The reader decides what `start` and `stop` count."""

    file: InputFile
    size: int
    start: int = 0
    stop: int | None = None


@dataclass
class Reading:
    """One read of a piece: the types that the user declared, and what to do with a broken line."""

    piece: Piece
    declared: Mapping[str, pa.Field]
    skips: bool
    skipped: list[dict[str, Any]] = field(default_factory=list)

    def broken(self, line: int, problem: str) -> None:
        if not self.skips:
            raise self.piece.file.error(f"{problem} Pass on_error='skip' to leave out broken lines.", line)
        self.skipped.append({"line": line, "error": problem})


@dataclass(frozen=True)
class Reader(ABC):
    """The fields of a reader are the options of its format."""

    endings: ClassVar[tuple[str, ...]]

    def pieces(self, file: InputFile) -> list[Piece]:
        return [Piece(file, file.size)]

    @abstractmethod
    def batches(self, reading: Reading) -> Iterator[Any]:
        """Yield a piece's rows as Arrow tables or dicts of columns, of bounded size."""

    def corrected(self, readings: Sequence[Reading]) -> Reader | None:
        """After a type error, return a reader that will avoid it, if there is one."""
        return None

    def require_settled(self, schema: pa.Schema, declared: Mapping[str, pa.Field]) -> None:  # noqa: B027
        """Raise `SchemaError` if the final schema shows that the files have to be read again."""


def even_pieces(file: InputFile, total: int) -> list[Piece]:
    """Cut `total` units of a file into runs of about the same number of bytes."""
    count = max(1, min(total, file.size // PIECE_BYTES)) if file.is_plain else 1
    return [Piece(file, file.size // count, total * at // count, total * (at + 1) // count) for at in range(count)]


def missing_columns(file: InputFile, wanted: Sequence[str] | None, present: Sequence[str]) -> None:
    if missing := [name for name in wanted or () if name not in present]:
        raise file.error(f"it has no column {missing[0]!r}, only {list(present)}.")
