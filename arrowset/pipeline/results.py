"""Run jobs into a temporary folder, the cache or an output folder, reusing and resuming where that is safe."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from arrowset.errors import ArgumentError, CorruptDatasetError, DatasetExistsError, SchemaError, whole_number
from arrowset.pipeline.job import MOST_SKIPS_LISTED, Job, Receipt
from arrowset.pipeline.progress import Progress, announce
from arrowset.pipeline.schedule import Schedule, usable
from arrowset.pipeline.task import Work
from arrowset.store import cache, files, versions
from arrowset.store.commit import Transaction
from arrowset.store.folder import VersionedFolder
from arrowset.store.local import LocalFolder, taking_turns
from arrowset.store.manifest import Manifest, Split
from arrowset.store.parts import part_path, read_manifests
from arrowset.store.shard_table import ShardTable
from arrowset.views.committing import Destination
from arrowset.views.concatenated import concatenated
from arrowset.views.identity import values_fingerprint
from arrowset.views.opening import open_split
from arrowset.views.rows import Rows
from arrowset.views.saving import Saver, Sharding
from arrowset.views.stored import stored_leaves

_TINY_SHARD = 4 * 2**20
_HASHED_BY_VALUE = 32 * 2**30  # Past this many bytes a result is not read again, and its shards' checksums name it.


class Result(NamedTuple):
    """A view, with what is known about it."""

    rows: Rows
    fingerprint: str
    version: int | None = None
    notes: Mapping[str, Any] = {}  # What was left out: `num_skipped`, `skipped` and `dropped_tokens`.


@dataclass(frozen=True)
class Execution:
    """How a job is run, and where its result goes. None of this changes the rows."""

    description: str
    num_proc: int | None = None
    executor: Any = None
    reuse: bool | None = None
    destination: Destination | None = None
    max_shard_bytes: int | None = None
    cache_dir: Any = None

    def __post_init__(self) -> None:
        if self.num_proc is not None:
            whole_number("num_proc", self.num_proc)
        if self.executor is not None and self.destination is None:
            raise ArgumentError("executor= needs output=, a folder or URL that every worker can write to.")


def opened(folder: VersionedFolder, manifest: Manifest) -> dict[str, Result]:
    """Return the splits of a version."""
    notes = manifest.provenance.get("notes", {})
    return {
        name: Result(open_split(folder, split), split.fingerprint, manifest.version or None, notes.get(name, {}))
        for name, split in manifest.splits.items()
    }


def run_jobs(jobs: Mapping[str, Job], execution: Execution) -> dict[str, Result]:
    """Run one job for each split."""
    if execution.destination is not None:
        with _turn(execution.destination.folder, execution.destination.part):
            return _Saved(jobs, execution, execution.destination).results()
    keys = {name: job.key() for name, job in jobs.items() if execution.reuse}  # Before any function changes its state.
    return {
        name: _cached(job, key, execution) if (key := keys.get(name)) else _temporary(job, execution)
        for name, job in jobs.items()
    }


def _temporary(job: Job, execution: Execution) -> Result:
    folder = cache.temporary_folder(execution.cache_dir)
    try:
        return _Run(Work(job, folder, files.random_id(), None), execution).result(None)
    except BaseException:
        cache.remove(folder.location)
        raise


def _cached(job: Job, key: Mapping[str, str], execution: Execution) -> Result:
    """Receipts are all that the cache keeps, so a cached result refers to its input and copies none of it."""
    folder = cache.kept_folder("maps", files.digest(key), execution.cache_dir)
    recent = LocalFolder(os.path.dirname(folder.location), durable=False)
    last_key = f"{files.digest(execution.description, job.name())}.json"
    with _turn(folder, None), Transaction(folder) as transaction:
        known = _read_note(folder, f"{files.METADATA}/result.json")
        if known is not None:
            announce(f"{execution.description}: reusing the cached result in {folder.location}.")
        else:
            _announce_changes(execution.description, _read_note(recent, last_key), key)
        run = _Run(Work(job, folder, transaction.staging.writer, f"{files.WORK}/cached"), execution, known is None)
        result = run.result(known["fingerprint"] if known and not run.did_work else None)
        folder.replace(f"{files.METADATA}/result.json", files.seal({"fingerprint": result.fingerprint}))
    recent.replace(last_key, files.seal(dict(key)))
    cache.touch(folder.location)
    return result


def _read_note(folder: LocalFolder, path: str) -> Any:
    with suppress(FileNotFoundError, CorruptDatasetError):
        return files.unseal(folder.read(path), path)
    return None


def _announce_changes(description: str, before: Mapping[str, str] | None, now: Mapping[str, str] | None) -> None:
    if before and now and (changed := [part for part in now if before.get(part) != now[part]]):
        announce(f"{description}: computing again, because the {' and the '.join(changed)} changed.")


@contextmanager
def _turn(folder: VersionedFolder, part: Any) -> Iterator[None]:
    """Let one of several ranks that run the same job do it, so that the others can reuse its result."""
    if not isinstance(folder, LocalFolder) or part is not None:
        yield
        return
    lock = os.path.join(cache.writable_cache("locks"), files.digest(os.path.realpath(folder.location)))
    with taking_turns(lock, lambda: announce(f"waiting for another process that is writing {folder.location}.")):
        yield


class _Run:
    """Finishes one job's work, from whatever receipts an earlier attempt left."""

    def __init__(self, work: Work, execution: Execution, announces: bool = True) -> None:
        self._work, self._description, job = work, execution.description, work.job
        found = read_manifests(work.folder, work.receipts).values() if work.receipts else []
        finished = usable([Receipt.of(manifest) for manifest in found])
        if finished and announces:
            share = sum(receipt.stop - receipt.start for receipt in finished) / job.units
            announce(f"{execution.description}: resuming, with {share:.0%} done by an earlier run.")
        self.receipts = Schedule(work, finished, execution.description).run(execution.executor, execution.num_proc)
        self.did_work = len(self.receipts) > len(finished)

    def result(self, fingerprint: str | None) -> Result:
        job, folder = self._work.job, self._work.folder
        parts = [open_split(folder, receipt.split) for receipt in self.receipts]
        rows = job.assemble(list(zip(self.receipts, parts)))
        skipped = [entry for receipt in self.receipts for entry in receipt.skipped]
        if job.runs_user_code and len(skipped) == job.units > 1:
            raise ArgumentError(
                f"The function raised {skipped[0]['error']} on every row. Run without on_error='skip' to see why."
            )
        if skipped:
            first = ", ".join(f"{name} {value}" for name, value in skipped[0].items() if name != "error")
            first += f" ({skipped[0]['error'].rstrip('.')})"
            announce(f"{self._description}: skipped {len(skipped):,} in all, listed in `.skipped`. The first: {first}.")
        notes = {"num_skipped": len(skipped), "skipped": skipped[:MOST_SKIPS_LISTED]} if skipped else {}
        return Result(rows, fingerprint or self._fingerprint(rows, parts, skipped), None, notes)

    def _fingerprint(self, rows: Rows, parts: Sequence[Rows], skipped: list[Any]) -> str:
        """Name the result by its values, since the same code may give other values each time that it runs."""
        job, ours = self._work.job, self._work.folder
        size = sum(file.bytes for part in parts for _, file in part.files())
        if size > _HASHED_BY_VALUE or ours.is_remote or not job.runs_user_code:  # Files are cut alike every time.
            values: Any = [receipt.split.fingerprint for receipt in self.receipts]
        else:
            values = values_fingerprint(job.new_values(rows, concatenated(parts), self.receipts))
        return files.digest("result", job.source, rows.schema.names, values, skipped)

    def files(self) -> dict[str, int]:
        """The size of each shard in the receipts, by path."""
        tables = [table for receipt in self.receipts for group in receipt.split.groups() for table in group.tables]
        return {shard.file.path: shard.file.bytes for table in tables for shard in ShardTable(self._work.folder, table)}


class _Saved:
    """Jobs whose results are committed together, as a self-contained dataset or as a part of one."""

    def __init__(self, jobs: Mapping[str, Job], execution: Execution, destination: Destination) -> None:
        self._jobs, self._execution, self._destination, self._folder = jobs, execution, destination, destination.folder
        self._keys = {name: None if execution.reuse is False else job.key() for name, job in jobs.items()}
        self._work_prefix = files.digest(str(destination.part))[:16]
        self._leftovers: list[str] = []

    def results(self) -> dict[str, Result]:
        folder, description, previous = self._folder, self._execution.description, self._previous()
        before = previous.provenance.get("keys", {}) if previous else {}
        same_form = previous is not None and previous.is_dict == (self._destination.scope != "dataset")
        if previous and same_form and before == self._keys and None not in self._keys.values():
            announce(f"{description}: nothing has changed, so reusing {folder.location}.")
            return opened(folder, previous)
        earlier = opened(folder, previous) if previous else {}
        with self._destination.begin(list(self._jobs)) as transaction:
            splits, notes = {}, {}
            for name, key in self._keys.items():
                _announce_changes(description, before.get(name), key)
                reused = earlier.get(name) if key is not None and before.get(name) == key else None
                splits[name], notes[name] = self._split(transaction, name, reused)
            manifest = self._destination.commit(transaction, splits, {"keys": self._keys, "notes": notes})
            with suppress(OSError):
                self._delete_receipts()  # First: one that outlived its files would pass for finished work.
                transaction.staging.discard(self._leftovers)
        return opened(folder, manifest)

    def _delete_receipts(self) -> None:
        """Those of attempts with other code go too, so that vacuum can free their shards."""
        folder = self._folder
        for directory in [
            f"{files.WORK}/{name}" for name in folder.list(files.WORK) if name.startswith(self._work_prefix)
        ]:
            folder.in_parallel(folder.delete, [f"{directory}/{name}" for name in folder.list(directory)])
            folder.sync(directory)
            folder.delete(directory)

    def _previous(self) -> Manifest | None:
        folder, part = self._folder, self._destination.part
        for job in self._jobs.values():
            sources = [
                source for rows in job.inputs() for leaf in stored_leaves(rows) for source in leaf.shards.sources
            ]
            if any(place.is_same(folder) for place in {source.folder for source in sources}):
                raise ArgumentError(f"output= is {folder.location}, which is the input. Choose another folder.")
        if part is not None:
            return versions.read_manifest(folder, part_path(part)) if folder.exists(part_path(part)) else None
        previous = versions.latest(folder)
        if previous is not None and "keys" not in previous.provenance:
            raise DatasetExistsError(f"output= is {folder.location}, which holds a dataset that map did not write.")
        return previous

    def _split(self, transaction: Transaction, name: str, reused: Result | None) -> tuple[Split, Mapping[str, Any]]:
        job, key, execution, sizes = self._jobs[name], self._keys[name], self._execution, {}
        if (result := reused) is None:
            job.plan_to_save()
            receipts = f"{files.WORK}/{self._work_prefix}-{files.digest(key or files.random_id(), name)}"
            run, result = self._run(
                Work(job, self._folder, transaction.staging.writer, receipts, execution.max_shard_bytes)
            )
            sizes = run.files()
            self._leftovers += [t.file.path for r in run.receipts for group in r.split.groups() for t in group.tables]
        tiny = {path for path, size in sizes.items() if size < _TINY_SHARD and execution.max_shard_bytes is None}
        self._leftovers += tiny
        with Progress("Saving", result.rows.num_rows) as progress:
            saver = Saver(transaction.staging, result.rows, Sharding(in_place=sizes, merged=tiny), progress.advance)
            return saver.split(result.fingerprint), result.notes

    def _run(self, work: Work) -> tuple[_Run, Result]:
        try:
            run = _Run(work, self._execution)
            return run, run.result(None)
        except SchemaError:
            if (job := work.job.corrected()) is None:
                raise
        return self._run(replace(work, job=job, receipts=f"{work.receipts}-corrected"))
