"""A job: numbered units of input, any run of which can be turned into output by itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.store.manifest import Manifest, Split
from arrowset.views.concatenated import concatenated
from arrowset.views.rows import Rows

MOST_SKIPS_LISTED = 10_000


class Output(NamedTuple):
    """Some of a job's output."""

    table: pa.Table | None
    done: int | None = None  # If a task could stop here, the unit that would come next.
    skipped: Sequence[dict[str, Any]] = ()
    shape: Any = None  # A JSON value that `assemble` needs. Output of different shapes gets different receipts.


class Receipt(NamedTuple):
    """The stored output of units `start` to `stop`."""

    start: int
    stop: int
    split: Split
    skipped: list[dict[str, Any]]
    shape: Any

    def manifest(self) -> Manifest:
        return Manifest({"": self.split}, provenance={k: v for k, v in self._asdict().items() if k != "split"})

    @staticmethod
    def of(manifest: Manifest) -> Receipt:
        return Receipt(split=manifest.splits[""], **manifest.provenance)


class Job(ABC):
    """Jobs are pickled to reach workers, so they hold views and no rows."""

    units: int
    step = 1  # Tasks start at multiples of this.
    unit = "rows"
    runs_user_code = True
    source = ""  # The fingerprint of an input whose rows the result may keep.

    @abstractmethod
    def outputs(self, start: int, stop: int, rank: int) -> Iterator[Output]: ...

    def key(self) -> Mapping[str, str] | None:
        """Hashes of all that the output depends on, by what to call each. None if it must never be reused."""
        return None

    def user_code(self) -> Any:
        """The user's functions and their arguments."""
        return None

    def name(self) -> str:
        """What stays the same when the job is edited."""
        return ""

    def cuts(self) -> Sequence[int] | None:
        """Where tasks start and end, if that is fixed. Otherwise they are sized by how long they take."""
        return None

    def amount(self, start: int, stop: int) -> float:
        """How far these units move the progress bar."""
        return stop - start

    def describe(self, start: int, stop: int) -> str:
        return f"rows {start} to {stop - 1}"

    def located(self, error: SchemaError, start: int, unit: int) -> Exception:
        """Say where a type error is. Its row counts from the output of unit `start`, and it arose near `unit`."""
        return error.shifted(start)

    def corrected(self) -> Job | None:
        """After a type error, return a job that will avoid it, if there is one."""
        return None

    def inputs(self) -> Sequence[Rows]:
        return ()

    def plan_to_save(self) -> None:  # noqa: B027
        """Learn that the result has to be self-contained."""

    def assemble(self, results: Sequence[tuple[Receipt, Rows]]) -> Rows:
        """Return the job's result, given all its receipts in order, each with its rows."""
        return concatenated([rows for _, rows in results])

    def new_values(self, result: Rows, written: Rows, receipts: Sequence[Receipt]) -> Rows:
        """Return what, together with `source`, decides the result's rows. `written` is all the receipts' rows."""
        return written
