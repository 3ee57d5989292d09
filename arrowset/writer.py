"""Write datasets: row by row, from views, or as parts that one commit gathers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import Any

import pyarrow as pa

from arrowset.errors import ArgumentError, DatasetExistsError, DatasetNotFoundError, whole_number
from arrowset.pipeline.progress import Progress, announce
from arrowset.pipeline.results import Result
from arrowset.sources.in_memory import arrow_batches
from arrowset.store import files
from arrowset.store.locations import open_folder
from arrowset.store.manifest import Manifest, Split
from arrowset.store.parts import read_parts
from arrowset.store.shard_writer import ShardWriter
from arrowset.values import types
from arrowset.values.encode import Encoder, is_frame
from arrowset.values.features import declared_fields
from arrowset.values.row_buffer import RowBuffer
from arrowset.views.committing import Destination, appended, scope_of
from arrowset.views.opening import checked_split
from arrowset.views.saving import Saver, Sharding


class Writer:
    """Streams rows into a dataset, in bounded memory. Nothing is visible until the `with` block ends without an error.

    `mode` is "create", "append" or "overwrite". With `split`, the mode applies to that split and the others stay.
    With `part`, the rows wait for `commit_parts`. `features` may name only some columns.
    """

    def __init__(
        self,
        path: Any,
        mode: str = "create",
        *,
        split: str | None = None,
        features: Any = None,
        max_shard_size: int | str | None = None,
        part: str | int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        scope, self._name = scope_of(split)
        declared, size = declared_fields(features), None if max_shard_size is None else files.parse_size(max_shard_size)
        self._destination = Destination(open_folder(path, storage_options), mode, scope, part)
        self._transaction = self._destination.begin([self._name])
        base = self._transaction.base if mode == "append" else None
        existing = base.splits.get(self._destination.target(base, self._name)) if base else None
        known = {field.name: field for field in existing.schema} if existing else {}
        fixed = {
            name: field for name, field in known.items() if types.all_label_names(field) or types.is_json(field.type)
        }
        self._encoder = Encoder(fixed | declared, known)
        self._shards, self._buffer = ShardWriter(self._transaction.staging, size), RowBuffer()
        self._state = "open"
        self.version: int | None = None
        """The version that was committed; None before that, and for a part."""

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self.abort()

    def write(self, row: Mapping[str, Any]) -> None:
        """Add one row. It is copied, so the caller may reuse it."""
        if self._state != "open" or self._buffer.add(row):
            self._store([])

    def write_batch(self, batch: Any) -> None:
        """Add a dict of columns, a DataFrame, or anything Arrow."""
        self._store([batch] if isinstance(batch, Mapping) or is_frame(batch) else arrow_batches(batch))

    def _store(self, batches: Iterable[Any]) -> None:
        if self._state != "open":
            raise ArgumentError(f"This Writer is {self._state}. It writes nothing more.")
        self._state = "broken by an earlier error"  # Rows may be lost, so it must not commit even if that is caught.
        if self._buffer:
            self._shards.write(self._encoder.table(self._buffer.drain(), self._shards.rows))
        for batch in batches:
            self._shards.write(self._encoder.table(batch, self._shards.rows), borrowed=True)
        self._state = "open"

    def close(self) -> None:
        """Commit. Leaving the `with` block does this."""
        if self._state == "closed":
            return
        try:
            self._store([])
            known = self._shards.schema.names if self._shards.schema else []
            if missing := [field for name, field in self._encoder.declared.items() if name not in known]:
                self._shards.write(pa.Table.from_batches([], pa.schema(missing)))
            split = checked_split(self._transaction.staging, self._shards.finish())
            self.version = self._destination.commit(self._transaction, {self._name: split}).version or None
        finally:
            self.abort()

    def abort(self) -> None:
        """Delete what was written, unless it has been committed."""
        self._state = "closed"
        self._transaction.close()


def sharding(max_shard_size: int | str | None, num_shards: int | None) -> Sharding:
    if max_shard_size is not None and num_shards is not None:
        raise ArgumentError("Pass max_shard_size or num_shards, not both.")
    return Sharding(
        None if max_shard_size is None else files.parse_size(max_shard_size),
        None if num_shards is None else whole_number("num_shards", num_shards, 1),
    )


def save(views: Mapping[str, tuple[Result, Sharding]], destination: Destination) -> None:
    """Commit views as the splits of one version."""
    total = sum(view.rows.num_rows for view, _ in views.values())
    with destination.begin(list(views)) as transaction, Progress("Saving", total) as progress:
        splits = {
            name: Saver(transaction.staging, view.rows, cut, progress.advance).split(view.fingerprint)
            for name, (view, cut) in views.items()
        }
        notes = {name: view.notes for name, (view, _) in views.items() if view.notes}
        manifest = destination.commit(transaction, splits, {"notes": notes} if notes else None)
    replaced = transaction.base and (destination.scope != "splits" or transaction.base.splits.keys() & views.keys())
    if manifest.version and replaced and destination.mode == "overwrite":
        location = destination.folder.location
        announce(
            f"saved version {manifest.version} of {location}. Older versions keep their rows on disk until you run "
            f"`arrowset vacuum {location} --older-than 0`."
        )


def parts(path: Any, *, storage_options: Mapping[str, Any] | None = None) -> list[str | int]:
    """Return the keys of the finished parts in a folder, in the order that `commit_parts` gives them."""
    return list(read_parts(open_folder(path, storage_options)))


def commit_parts(
    path: Any,
    expected: int | Iterable[str | int] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Make the parts in a folder one version, in the order of their keys, and return its number.

    No shard is copied or opened. `expected` lists the keys that must be there; a number `n` stands for 0 to `n - 1`.
    The parts stay, so after redoing or adding one, commit again.
    """
    folder = open_folder(path, storage_options)
    found = read_parts(folder)
    _require_expected(folder.location, found, expected)
    names = list(dict.fromkeys(name for part in found.values() for name in part.splits))
    destination = Destination(
        folder, "overwrite", "dict" if any(part.is_dict for part in found.values()) else "dataset"
    )
    with destination.begin(names) as transaction:
        if transaction.base is not None and "parts" not in transaction.base.provenance:
            raise DatasetExistsError(
                f"The newest version of {folder.location} was not made from parts alone, and committing them would "
                "replace its rows. Write the parts to a folder of their own."
            )
        nothing = Split(pa.schema([]), (), "")
        splits = {
            name: appended(
                transaction.staging, nothing, [part.splits[name] for part in found.values() if name in part.splits]
            )
            for name in names
        }
        return destination.commit(transaction, splits, {"parts": len(found)}).version


def _require_expected(location: str, found: Mapping[str | int, Manifest], expected: Any) -> None:
    if expected is not None:
        wanted = dict.fromkeys(
            map(
                str,
                range(expected) if hasattr(expected, "__index__") and not hasattr(expected, "__len__") else expected,
            )
        )
        present = dict.fromkeys(map(str, found))
        if missing := [key for key in wanted if key not in present]:
            raise DatasetNotFoundError(f"{location} lacks {len(missing)} of {len(wanted)} parts: {_some(missing)}.")
        if extra := [key for key in present if key not in wanted]:
            raise ArgumentError(f"{location} holds {len(extra)} parts that were not expected: {_some(extra)}.")
    if not found:
        raise DatasetNotFoundError(f"{location} holds no parts.")


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:100]) + ", ..." * (len(keys) > 100)
