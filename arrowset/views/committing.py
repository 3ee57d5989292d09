"""Where a write goes, and what committing it does to the splits that are there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arrowset.errors import ArgumentError, CommitConflictError, DatasetExistsError, one_of
from arrowset.store.commit import Transaction
from arrowset.store.files import random_id
from arrowset.store.folder import VersionedFolder
from arrowset.store.manifest import DEFAULT_SPLIT, Manifest, Split
from arrowset.store.parts import part_path
from arrowset.store.splits import joined
from arrowset.store.staging import Staging
from arrowset.values.widen import require_same_labels
from arrowset.views.concatenated import concatenated
from arrowset.views.opening import open_split


@dataclass(frozen=True)
class Destination:
    """`scope` is what the mode applies to: a "dataset" of one split, a whole "dict" of them, or the named "splits"."""

    folder: VersionedFolder
    mode: str = "overwrite"
    scope: str = "dataset"
    part: str | int | None = None

    def __post_init__(self) -> None:
        one_of("mode", self.mode, ("create", "append", "overwrite"))
        if self.part is not None:
            part_path(self.part)
            if self.mode == "append":
                raise ArgumentError("A part replaces its earlier attempt. To add rows, give them a new key.")

    def begin(self, names: Sequence[str]) -> Transaction:
        """Start writing these splits, and raise now what the commit would raise."""
        transaction = Transaction(self.folder)
        try:
            if self.part is None:
                self._require_allowed(transaction.base, names)
        except BaseException:
            transaction.close()
            raise
        return transaction

    def target(self, base: Manifest | None, name: str) -> str:
        """The split that `name` is written to. A single dataset has one, whatever that is called."""
        return next(iter(base.splits)) if base and self.scope == "dataset" and self.mode == "append" else name

    def _require_allowed(self, base: Manifest | None, names: Sequence[str]) -> None:
        if base is None:
            return
        if self.mode == "create" and (self.scope != "splits" or set(names) & set(base.splits)):
            raise DatasetExistsError(f"{self.folder.location} exists. Pass mode='append' or mode='overwrite'.")
        if self.mode == "append" and self.scope == "dataset" and len(base.splits) != 1:
            raise ArgumentError(f"{self.folder.location} has the splits {list(base.splits)}. Say which to append to.")

    def commit(
        self, transaction: Transaction, splits: Mapping[str, Split], provenance: Mapping[str, Any] | None = None
    ) -> Manifest:
        """Publish `splits` as a new version, or record them as a part."""
        new = Manifest(splits, self.scope != "dataset", self.mode, provenance or {})
        if self.part is not None:
            key = self.part if isinstance(self.part, str) else int(self.part)
            path = part_path(key, next(iter(splits)) if self.scope == "splits" else None)
            transaction.record(path, new._replace(provenance={**new.provenance, "part": key}))
            return new
        return transaction.commit(lambda newest: self._applied(transaction, new, newest))

    def _applied(self, transaction: Transaction, new: Manifest, newest: Manifest | None) -> Manifest:
        self._require_allowed(newest, list(new.splits))
        keeps_others = newest is not None and (self.mode == "append" or self.scope == "splits")
        splits = dict(newest.splits) if newest and keeps_others else {}
        notes = dict(newest.provenance.get("notes", {})) if newest and keeps_others else {}
        for name, split in new.splits.items():
            note, name = new.provenance.get("notes", {}).get(name, {}), self.target(newest, name)
            seen = transaction.base.splits.get(self.target(transaction.base, name)) if transaction.base else None
            if self.mode == "append" and seen and (name not in splits or splits[name].lineage != seen.lineage):
                raise CommitConflictError(f"{self.folder.location} was overwritten during this append. Run it again.")
            if self.mode == "append" and name in splits:
                splits[name] = appended(transaction.staging, splits[name], [split])
            else:
                splits[name], notes[name] = split._replace(lineage=random_id()), note
        new = new._replace(provenance={**new.provenance, "notes": {name: note for name, note in notes.items() if note}})
        return new._replace(splits=splits, is_dict=new.is_dict or bool(newest and keeps_others and newest.is_dict))


def appended(staging: Staging, first: Split, others: Sequence[Split]) -> Split:
    """Return one split of all these rows. Shards are read only if their values may not survive widening."""
    staging.flush()
    require_same_labels(split.schema for split in (first, *others))
    schema = concatenated([open_split(staging.folder, split) for split in (first, *others)]).schema
    return joined(staging, first, others, schema)


def scope_of(split: str | None) -> tuple[str, str]:
    """Return the scope and the split's name for a `split=` argument."""
    return ("dataset", DEFAULT_SPLIT) if split is None else ("splits", split)
