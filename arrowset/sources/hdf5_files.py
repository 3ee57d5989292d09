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

        def visit(group: Any, name: str, path: str, above: tuple[Any, ...]) -> None:
            if (path and isinstance(group.get(name, getlink=True), h5py.ExternalLink)) or name.startswith("_i_"):
                return  # PyTables keeps its indexes under such names.
            item = group.get(name)
            if item is None or item.file != root or item in above:
                return
            if "pandas_type" in item.attrs:
                raise file.error(
                    "pandas wrote it, in a layout of its own. Use Dataset.from_pandas(pandas.read_hdf(...))."
                )
            if isinstance(item, h5py.Dataset):
                found[path or name.strip("/").rpartition("/")[2]] = item
            for child in item if isinstance(item, h5py.Group) else ():
                visit(item, child, f"{path}/{child}".lstrip("/"), (*above, item))

        visit(root, self.key, "", ())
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
    """PyTables stores booleans as bit fields, which h5py cannot convert inside a record. Those are read as they are."""
    h5t, stored = import_extra("h5py", "hdf5").h5t, item.id.get_type()
    members = range(stored.get_nmembers()) if item.dtype.names else ()
    flags = [item.dtype.names[at] for at in members if stored.get_member_class(at) == h5t.BITFIELD]
    if not flags or item.dtype.hasobject or item.dtype.itemsize != stored.get_size():
        return lambda start, stop: item[start:stop]
    fields = item.dtype.fields
    formats = ["?" if name in flags else fields[name][0] for name in fields]
    dtype = np.dtype(
        {
            "names": list(fields),
            "formats": formats,
            "offsets": [place[1] for place in fields.values()],
            "itemsize": item.dtype.itemsize,
        }
    )

    def read(start: int, stop: int) -> NDArray:
        records, space = np.empty(stop - start, dtype), item.id.get_space()
        space.select_hyperslab((start,), (stop - start,))
        item.id.read(import_extra("h5py", "hdf5").h5s.create_simple(records.shape), space, records, stored)
        return records

    return read
