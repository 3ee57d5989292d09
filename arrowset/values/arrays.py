"""Take Arrow arrays apart into NumPy buffers, and put them together again.

Nothing here calls `pa.array` or `to_numpy`. Either imports pandas where it is installed, which takes a hundred
times longer than opening a dataset.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError
from arrowset.values.types import NUMBER_DTYPES, descendants, is_extension, is_large, list_size

Column: TypeAlias = Any  # A pa.Array, or a pa.ChunkedArray where the rows lie apart or overflow 32-bit offsets.
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

MAX_OFFSET = 2**31 - 2


def chunks(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def chain(columns: Sequence[Column], kind: pa.DataType) -> Column:
    """Put columns end to end without copying."""
    if len(columns) == 1:
        return columns[0]
    return pa.chunked_array([chunk for column in columns for chunk in chunks(column)], kind)


def chain_each(parts: Sequence[list[Column]], fields: Iterable[pa.Field]) -> list[Column]:
    """Put lists of columns end to end, column by column."""
    return parts[0] if len(parts) == 1 else [chain(part, field.type) for part, field in zip(zip(*parts), fields)]


def whole(column: Column) -> pa.Array:
    """Return a column as one array."""
    parts = chunks(column)
    if len(parts) == 1:
        return parts[0]
    return pa.concat_arrays(parts) if parts else pa.nulls(0, column.type)


def storage(array: pa.Array) -> pa.Array:
    return array.storage if is_extension(array.type) else array


def numbers(array: pa.Array, dtype: np.dtype[Any] | None = None) -> NDArray:
    """View a fixed-width array's values. Null slots hold anything."""
    dtype = dtype or NUMBER_DTYPES[array.type.id]
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def bits(buffer: pa.Buffer | None, offset: int, length: int) -> Mask:
    packed = np.frombuffer(buffer or b"", np.uint8)[offset >> 3 : (offset + length + 7) >> 3]
    return np.unpackbits(packed, bitorder="little")[offset & 7 : (offset & 7) + length].view(np.bool_)


def validity(array: pa.Array) -> Mask | None:
    """Which rows are not null; None if all."""
    if not array.null_count:
        return None
    bitmap = array.buffers()[0]
    return np.zeros(len(array), np.bool_) if bitmap is None else bits(bitmap, array.offset, len(array))


def bitmap(mask: NDArray | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_numpy(values: NDArray, valid: Mask | None = None) -> pa.Array:
    """Wrap a flat array of numbers or booleans."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = bitmap(values) if values.dtype.kind == "b" else pa.py_buffer(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap(valid), data])


def from_strings(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Build a string or binary array with no nulls. It is the large kind if 32-bit offsets would overflow."""
    text = kind == pa.string()
    if text and all(map(str.isascii, values)):
        data = "".join(values).encode()
    else:
        values = list(map(str.encode, values)) if text else values
        data = b"".join(values)
    if len(data) > MAX_OFFSET:
        kind = pa.large_string() if text else pa.large_binary()
    offsets = offsets_from(np.fromiter(map(len, values), np.int64, len(values)))
    return pa.Array.from_buffers(kind, len(values), [None, offset_buffer(kind, offsets), pa.py_buffer(data)])


def offset_dtype(kind: pa.DataType) -> np.dtype[Any]:
    return np.dtype(np.int64 if is_large(kind) else np.int32)


def offsets_of(array: pa.Array) -> NDArray:
    """The `len(array) + 1` offsets of a string, binary, list or map array."""
    size, dtype = list_size(array.type), offset_dtype(array.type)
    if size is not None:
        return np.arange(array.offset, array.offset + len(array) + 1) * size
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def list_parts(array: pa.Array) -> tuple[NDArray, pa.Array]:
    """Split lists into offsets that start at zero, and the values that those cover."""
    offsets = offsets_of(array)
    first, last = int(offsets[0]), int(offsets[-1])
    return offsets - first if first else offsets, array.values.slice(first, last - first)


def offsets_from(lengths: NDArray) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.int64)
    return offsets


def offset_buffer(kind: pa.DataType, offsets: NDArray) -> pa.Buffer:
    if offsets[-1] > MAX_OFFSET and not is_large(kind):
        raise pa.ArrowCapacityError(f"{offsets[-1]} items overflow the 32-bit offsets of {kind}")
    return pa.py_buffer(np.ascontiguousarray(offsets, offset_dtype(kind)))


def make_list(kind: pa.DataType, offsets: NDArray, values: pa.Array, valid: Mask | None = None) -> pa.Array:
    buffers = [bitmap(valid)] if list_size(kind) is not None else [bitmap(valid), offset_buffer(kind, offsets)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])


def make_struct(kind: pa.DataType, length: int, fields: list[pa.Array], valid: Mask | None = None) -> pa.Array:
    return pa.Array.from_buffers(kind, length, [bitmap(valid)], children=fields)


def spread(array: pa.Array, valid: Mask) -> pa.Array:
    """Place the rows of `array` where `valid` is true, with nulls between."""
    return array.take(from_numpy(np.cumsum(valid) - 1, valid))


def cut_at(bounds: Sequence[int], start: int, stop: int) -> list[tuple[int, int, int]]:
    """Cut a run of rows into the parts that start at `bounds`. Return each part's number, and the run within it."""
    numbers = range(bisect_right(bounds, start) - 1, bisect_right(bounds, stop - 1))
    return [(at, max(start - bounds[at], 0), min(stop, bounds[at + 1]) - bounds[at]) for at in numbers]


def expand(starts: NDArray, lengths: NDArray) -> Ints:
    """Every position of every range, in order."""
    offsets = offsets_from(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def groups(keys: NDArray) -> list[tuple[int, Ints]]:
    """For each distinct key, the positions that hold it."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(keys)]
    return [(int(ordered[start]), order[start:stop]) for start, stop in itertools.pairwise(cuts) if start < stop]


def scatter(parts: Sequence[Column], places: Sequence[Ints], kind: pa.DataType) -> Column:
    """Merge columns so that row `j` of `parts[k]` lands at `places[k][j]`."""
    column = chain(parts, kind)
    if len(parts) <= 1:
        return column
    order = np.empty(len(column), np.int64)
    order[np.concatenate(places)] = np.arange(len(column))
    if column.get_total_buffer_size() < MAX_OFFSET:
        return whole(column).take(from_numpy(order))
    return chain([column.slice(row, 1) for row in order.tolist()], kind)  # One array could overflow its offsets.


def copied(column: Column) -> pa.Array:
    """Return one array in fresh memory that holds these rows and no byte of any other."""
    array = pa.concat_arrays(chunks(column)) if len(column) else pa.nulls(0, column.type)
    if column.type.num_fields and any(pa.types.is_union(part.type) for part in descendants(pa.field("", column.type))):
        return array.take(from_numpy(np.arange(len(array))))  # Concatenating keeps a dense union's children whole.
    return array


def table_of(columns: Sequence[Column], schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays(list(columns), schema=schema)


def is_ascii(data: pa.Buffer) -> bool:
    return not data.size or bool(np.maximum.reduce(np.frombuffer(data, np.uint8)) < 128)


def list_lengths(array: pa.Array) -> Ints:
    """The length of each list, string or map. A null has none."""
    lengths, valid = np.diff(offsets_of(storage(array))).astype(np.int64), validity(array)
    return lengths if valid is None else lengths * valid


def first_value(column: Column) -> int | None:
    """The first row that is neither null nor an empty list, and so the first that shows the column's type."""
    return next((row for row, value in enumerate(column) if value.is_valid and value.as_py() != []), None)


def numbers_or_bits(array: pa.Array) -> NDArray:
    return bits(array.buffers()[1], array.offset, len(array)) if array.type == pa.bool_() else numbers(array)


def exactly(value: Any, dtype: np.dtype[Any], what: str) -> Any:
    """Return a fill value as `dtype`, or raise if that would make it another number."""
    with np.errstate(all="ignore"):
        given = np.asarray(value)
        if given.ndim or given.dtype.kind not in "biuf" or (dtype.kind != "f" and given.astype(dtype).item() != value):
            raise ArgumentError(f"The {what} is {value!r}, which does not fit that column's {dtype}.")
        return given.astype(dtype)[()]


def padded(values: NDArray, lengths: NDArray, width: int, fill: Any, left: bool = False) -> tuple[NDArray, Mask]:
    """Lay lists that are end to end in `values` out as rows of one `width`. Also return which slots hold a value."""
    slots = np.arange(width, dtype=np.int32)
    mask = (slots[::-1] if left else slots) < lengths.astype(np.int32)[:, None]
    dense = np.full((len(lengths), width, *values.shape[1:]), fill, values.dtype)
    dense[mask] = values
    return dense, mask


def equal_to(array: pa.Array, text: str) -> Mask:
    """Which strings are `text`."""
    import pyarrow.compute as pc

    return numbers_or_bits(pc.is_in(array, from_strings([text], pa.string())))
