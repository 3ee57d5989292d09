"""HDF5: parallel arrays, or a table of records as PyTables writes it. A nested array's column is named by its path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arrowset.errors import import_extra
from arrowset.sources.inputs import InputFile
from arrowset.sources.numpy_files import Array, parallel_batches
from arrowset.sources.reader import PIECE_BYTES, Piece, Reader, Reading, even_pieces, missing_columns
from arrowset.values.arrays import NDArray


@dataclass(frozen=True)
class Hdf5(Reader):
    endings = (".h5", ".hdf5", ".hdf", ".he5")

    key: str = "/"  # The group or the table to read.
    columns: Sequence[str] | None = None
    encoding: str | None = "utf-8"  # Of fixed-width strings. None keeps them as bytes.

    def pieces(self, file: InputFile) -> list[Piece]:
        if file.size < 2 * PIECE_BYTES or not file.is_plain:
            return super().pieces(file)
        with file.open_seekable() as stream, import_extra("h5py", "hdf5").File(stream) as root:
            return even_pieces(file, max((array.shape or (0,))[0] for array in self._arrays(file, root).values()))

    def batches(self, reading: Reading) -> Iterator[Any]:
        file, _, start, stop = reading.piece
        with file.open_seekable() as stream, import_extra("h5py", "hdf5").File(stream) as root:
            for batch in parallel_batches(file, self._arrays(file, root), start, stop):
                missing_columns(file, self.columns, list(batch))
                yield {name: self._decoded(file, name, batch[name]) for name in self.columns or batch}

    def _arrays(self, file: InputFile, root: Any) -> dict[str, Array]:
        h5py, found = import_extra("h5py", "hdf5"), {}
        prefix = f"{self.key.strip('/')}/".lstrip("/")

        def visit(path: str, item: Any) -> None:  # This follows no link to another file.
            is_index = any(part.startswith("_i_") for part in path.split("/"))  # PyTables keeps its indexes there.
            if isinstance(item, h5py.Dataset) and f"{path}/".startswith(prefix) and not is_index:
                found[path[len(prefix) :] or path.rpartition("/")[2]] = item

        root.visititems(visit)
        if not found:
            raise file.error(f"it has no array under {self.key!r}. Its top level holds {list(root)}.")
        if self.columns and found.keys() >= set(self.columns):
            found = {name: found[name] for name in self.columns}
        for name, item in found.items():
            if item.external or item.is_virtual:
                raise file.error(f"the array {name!r} takes its values from other files. Load those files instead.")
        return {
            name: Array(item.shape or (), max(item.dtype.itemsize, 256 * item.dtype.hasobject), _slicer(item))
            for name, item in found.items()
        }

    def _decoded(self, file: InputFile, name: str, values: NDArray) -> Any:
        """HDF5 hands strings over as bytes."""
        is_text = values.dtype.kind == "S" or (values.dtype.kind == "O" and isinstance(next(values.flat, None), bytes))
        if not is_text or self.encoding is None:
            return values
        try:
            return np.array([text.decode(self.encoding) for text in values.reshape(-1).tolist()], object).reshape(
                values.shape
            )
        except UnicodeDecodeError as error:
            raise file.error(f"column {name!r}: {error}. Pass its encoding=, or encoding=None to keep bytes.") from None


def _slicer(item: Any) -> Any:
    return lambda start, stop: item[start:stop]
