"""NumPy's .npy and .npz files. The first axis is the rows."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from arrowset.sources.inputs import InputFile
from arrowset.sources.reader import BATCH_BYTES, Reader, Reading, missing_columns
from arrowset.values.arrays import NDArray


class Array(NamedTuple):
    """An array in a file. `read` is called for consecutive runs of rows."""

    shape: tuple[int, ...]
    itemsize: int
    read: Callable[[int, int], NDArray]


def parallel_batches(
    file: InputFile, found: Mapping[str, Array], start: int = 0, stop: int | None = None
) -> Iterator[dict[str, Any]]:
    """Read arrays of one length side by side. An array of records that is alone gives a column for each field."""
    lengths = {name: array.shape[0] for name, array in found.items() if array.shape}
    if len(lengths) < len(found) or len(set(lengths.values())) != 1:
        shapes = {name: array.shape for name, array in found.items()}
        raise file.error(f"its arrays are not all of one length: {shapes}. Choose some with columns=[...].")
    stop = next(iter(lengths.values())) if stop is None else stop
    step = max(1, BATCH_BYTES // max(1, sum(array.itemsize * math.prod(array.shape[1:]) for array in found.values())))
    for first in range(start, max(stop, start + 1), step):
        batch = {name: array.read(first, min(first + step, stop)) for name, array in found.items()}
        only = next(iter(batch.values()))
        yield {name: only[name] for name in only.dtype.names} if len(batch) == 1 and only.dtype.names else batch


@dataclass(frozen=True)
class Numpy(Reader):
    endings = (".npy", ".npz")

    columns: Sequence[str] | None = None
    column_name: str = "array"  # For the one array of a .npy file.

    def batches(self, reading: Reading) -> Iterator[Any]:
        file = reading.piece.file
        with file.open_seekable() as stream, ExitStack() as stack:
            if not zipfile.is_zipfile(stream):
                stream.seek(0)
                yield from parallel_batches(file, {self.column_name: _array(file, stream)})
                return
            archive = stack.enter_context(zipfile.ZipFile(stream))
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            missing_columns(file, self.columns, list(members))
            yield from parallel_batches(
                file,
                {
                    name: _array(file, stack.enter_context(archive.open(members[name])))
                    for name in self.columns or members
                },
            )


def _array(file: InputFile, stream: IO[bytes]) -> Array:
    npy = np.lib.format
    version = npy.read_magic(stream)
    shape, column_major, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(stream)
    if version >= (3, 0) and dtype.names:  # It differs from version 2 only in having its header in UTF-8.
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    if dtype.hasobject:
        raise file.error("it holds pickled Python objects, and reading those would run code from the file.")

    def read(start: int, stop: int) -> NDArray:
        count = (stop - start) * math.prod(shape[1:])
        return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count).reshape(stop - start, *shape[1:])

    if column_major:  # Its rows are not consecutive, so it is read whole.
        whole = read(0, shape[0]).reshape(shape[::-1]).T
        return Array(shape, dtype.itemsize, lambda start, stop: whole[start:stop])
    return Array(shape, dtype.itemsize, read)
