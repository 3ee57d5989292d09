"""What a file format's reader is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, ClassVar, NamedTuple, TypeVar

import pyarrow as pa

from arrowset.pipeline.diagnosis import usable_cores
from arrowset.sources.inputs import InputFile

T = TypeVar("T")
U = TypeVar("U")

PIECE_BYTES = 64 * 2**20
BATCH_BYTES = 16 * 2**20
BLOCK_BYTES = 2**20  # Of text. It is scanned several times, so it should stay in the processor's cache.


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
    reads_any_column_as_text: ClassVar[bool] = False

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


def parsed_ahead(parse: Callable[[T], U], blocks: Iterator[T]) -> Iterator[tuple[T, U]]:
    """Yield each block with its result, in order, while threads parse the next few."""
    first = list(islice(blocks, 2))
    if len(first) < 2:
        yield from ((block, parse(block)) for block in first)
        return
    count = min(usable_cores(), 8)
    with ThreadPoolExecutor(count, "arrowset-parse") as threads:
        pending = ((block, threads.submit(parse, block)) for block in chain(first, blocks))
        queue = deque(islice(pending, count))
        while queue:
            block, future = queue.popleft()
            queue.extend(islice(pending, 1))
            yield block, future.result()


def even_pieces(file: InputFile, total: int) -> list[Piece]:
    """Cut `total` units of a file into runs of about the same number of bytes."""
    count = max(1, min(total, file.size // PIECE_BYTES)) if file.is_plain else 1
    return [Piece(file, file.size // count, total * at // count, total * (at + 1) // count) for at in range(count)]


def missing_columns(file: InputFile, wanted: Sequence[str] | None, present: Sequence[str]) -> None:
    if missing := [name for name in wanted or () if name not in present]:
        raise file.error(f"it has no column {missing[0]!r}, only {list(present)}.")
