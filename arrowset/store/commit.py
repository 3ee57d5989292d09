"""Publish a new version: write and flush the files, then create the next manifest only if it is absent."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import TracebackType

from arrowset.errors import CommitConflictError, CommitUnknownError, CorruptDatasetError, DatasetExistsError
from arrowset.store import files, heartbeat, versions
from arrowset.store.folder import VersionedFolder
from arrowset.store.manifest import Manifest, encode_manifest
from arrowset.store.staging import Staging, writing_to

_ATTEMPTS = 3


def require_ours_or_empty(folder: VersionedFolder) -> None:
    found = [name for name in folder.list("") if name not in ("lost+found", ".DS_Store", ".gitkeep")]
    if found and files.METADATA not in found and not folder.list(files.METADATA):
        raise DatasetExistsError(
            f"{folder.location} is not empty and is not an arrowset dataset: it holds {sorted(found)[0]!r}. "
            "Choose another folder."
        )


class Transaction:
    """One writer's stay in a folder. If it ends without a commit, its files are deleted."""

    def __init__(self, folder: VersionedFolder) -> None:
        self.folder, self.staging = folder, Staging(folder)
        self.keep_files = False  # Set once a manifest or a receipt may refer to them.
        self._owner, self._started = os.getpid(), time.time()
        with writing_to(folder.location):
            self.base = versions.latest(folder)
            if self.base is None:
                require_ours_or_empty(folder)
            heartbeat.start(folder, self.staging.writer)
        weakref.finalize(self, heartbeat.forget, self.staging.writer)  # A dropped writer will never commit.

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self.staging.close()
        if not self.keep_files:
            self.staging.discard(self.staging.paths)
        heartbeat.stop(self.folder, self.staging.writer)

    def commit(self, change: Callable[[Manifest | None], Manifest]) -> Manifest:
        """Publish `change(newest version)`. If another writer gets there first, apply it again to that version."""
        newest = self.base
        while True:
            self._flush()
            with writing_to(self.folder.location):
                newest = versions.latest(self.folder, newest.version if newest else 0)
            before = len(self.staging.paths)
            try:
                changed = change(newest)
            except CorruptDatasetError:
                if newest is None or versions.latest_number(self.folder, newest.version) == newest.version:
                    raise
                continue  # That version was superseded and vacuumed while we read it.
            manifest = changed._replace(
                version=newest.version + 1 if newest else 1,
                dataset_id=newest.dataset_id if newest else files.random_id(32),
                commit_id=files.random_id(32),
                parent=newest.commit_id if newest else None,
                created=time.time(),
            )
            self._flush()
            if self._publish(manifest):
                versions.note_latest(self.folder, manifest.version)
                return manifest
            self.staging.discard(self.staging.paths[before:])
            del self.staging.paths[before:]

    def record(self, path: str, manifest: Manifest) -> None:
        """Write a manifest that is not a version: a part, which a later commit gathers."""
        self._flush()
        self.keep_files = True
        with writing_to(self.folder.location):
            self.folder.replace(path, encode_manifest(manifest._replace(created=time.time())))

    def _flush(self) -> None:
        self.staging.flush()
        if time.time() - self._started > heartbeat.TIMEOUT / 2:
            self._require_files()

    def _require_files(self) -> None:
        """A writer that was suspended for long looks dead to vacuum, so make sure that its files are still there."""
        present = {f"{files.SHARDS}/{name}" for name in self.folder.list(files.SHARDS)}
        for path in self.staging.paths:
            if path.startswith(files.SHARDS) and path not in present:
                raise CommitConflictError(f"{self.folder.name(path)} was deleted before it was committed. Write again.")

    def _publish(self, manifest: Manifest) -> bool:
        """Return whether this manifest became its version. After any error, the commit id in that version decides."""
        path, data = versions.manifest_path(manifest.version), encode_manifest(manifest)
        kept, self.keep_files = self.keep_files, True
        for _ in range(_ATTEMPTS):
            try:
                self.folder.publish(path, data)
                return True
            except OSError as error:
                failure, absent = error, False
            with suppress(OSError):
                try:
                    won = versions.read_manifest(self.folder, path).commit_id == manifest.commit_id
                except FileNotFoundError:
                    absent = True
                    continue
                if won:
                    self.folder.sync(files.VERSIONS)
                self.keep_files = won or kept
                return won
        if absent and not self.folder.is_remote:
            self.keep_files = kept
            with writing_to(self.folder.location):
                raise failure
        raise CommitUnknownError(
            f"Version {manifest.version} of {self.folder.location} may or may not have been committed: {failure}. "
            f"Look for the commit {manifest.commit_id} in `arrowset history --json` before you write it again."
        ) from failure
