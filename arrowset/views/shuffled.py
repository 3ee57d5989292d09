"""The index of `shuffle`: a permutation, kept as an index table in a size-capped cache."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from arrowset.store import cache
from arrowset.store.files import File
from arrowset.store.folder import Folder
from arrowset.store.index_file import decode_index, encode_index
from arrowset.store.local import LocalFolder, map_file, replacing
from arrowset.values.arrays import Ints, NDArray
from arrowset.values.lazy import lazy
from arrowset.views.indexes import Index
from arrowset.views.permutation import ALGORITHM, BLOCK, Permutation, key_for

LARGEST_TABLE = 2**27  # Rows. Past this, or if the cache cannot be written, the same order is computed on demand.
CACHE_BYTES = 4 * 2**30
_SAMPLES = 4096  # How many entries of a cached table are compared with the permutation when it is opened.


class Shuffled(Index):
    is_complete = True

    def __init__(self, length: int, seed: int) -> None:
        self.length, self.permutation = length, Permutation(length, key_for("shuffle", seed))
        self._table  # noqa: B018  (Written now, so that workers find it.)

    @lazy
    def _path(self) -> str:
        name = f"{ALGORITHM}-{self.length}-{self.permutation.key:016x}.arrow"
        return os.path.join(cache.cache_root(), "shuffles", name)

    @lazy
    def _table(self) -> NDArray | None:
        if self.length > LARGEST_TABLE:
            return None
        with suppress(OSError):
            return self._opened()
        with suppress(OSError):
            self._write()
            return self._opened()
        return None

    def _opened(self) -> NDArray:
        values = decode_index(map_file(self._path), self.length, self._path)
        samples = np.linspace(0, self.length - 1, min(self.length, _SAMPLES)).round().astype(np.int64)
        if not np.array_equal(values[samples], self.permutation.take(samples)):
            raise OSError("The cached table is damaged.")
        cache.touch(self._path)
        return values if self.length > _SAMPLES else values.copy()  # A small table is not worth a mapping.

    def _write(self) -> None:
        directory = os.path.dirname(self._path)
        os.makedirs(directory, exist_ok=True)
        if self.length > 2**18 or self.permutation.key % 64 == 0:  # Trimming lists the directory, so not every time.
            cache.trim(directory, lambda used: CACHE_BYTES - 4 * self.length)
        blocks = (
            self.permutation.take(np.arange(at, min(at + BLOCK, self.length))) for at in range(0, self.length, BLOCK)
        )
        with replacing(self._path, durable=self.length > _SAMPLES) as stream:
            stream.writelines(encode_index(blocks, self.length, self.length))

    def take(self, positions: Ints) -> Ints:
        if self._table is not None:
            rows = self._table[positions]
            if rows.item(rows.argmax()) < self.length:
                return rows.astype(np.int64)
        return self.permutation.take(positions)

    def at(self, position: int) -> int:
        if self._table is not None and (row := self._table.item(position)) < self.length:
            return row  # type: ignore[no-any-return]
        return super().at(position)

    def files(self) -> Iterator[tuple[Folder, File]]:
        if self._table is not None:
            yield LocalFolder(os.path.dirname(self._path)), File(os.path.basename(self._path), self._table.nbytes, 0)
