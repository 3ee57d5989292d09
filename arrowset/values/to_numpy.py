"""Arrow columns as NumPy arrays and torch tensors that the caller owns."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError, SchemaError, import_extra
from arrowset.values import arrays, types
from arrowset.values.arrays import Column, NDArray
from arrowset.values.to_python import Converter, python_converter, rows_of


@dataclass(frozen=True)
class Leaves:
    """What becomes of the numbers in a column."""

    dtype: np.dtype[Any] | None = None  # Asked for by the caller.
    widen: bool = False  # Integers outside tensors become int64.
    channels_first: bool = False


def objects(values: Iterable[Any], count: int) -> NDArray:
    return np.fromiter(values, object, count)


def stacked(rows: list[Any]) -> NDArray:
    """Stack rows that are arrays of one shape and dtype; otherwise keep one object a row."""
    alike = {(row.shape, row.dtype) if isinstance(row, np.ndarray) else None for row in rows}
    return np.stack(rows) if len(alike) == 1 and None not in alike else objects(rows, len(rows))


def numpy_converter(kind: pa.DataType, leaves: Leaves = Leaves()) -> Converter:
    """Return a function from a column to an array whose first axis is the rows.

    Lists of equal length are stacked. Ragged lists, nulls, strings and structs give an array of objects.
    """
    convert = _converter(kind, leaves)

    def converted(column: Column) -> Any:
        if type(column) is not pa.ChunkedArray:
            return convert(column)
        if column.num_chunks <= 1 or column.nbytes < arrays.MAX_OFFSET:
            return convert(arrays.whole(column))
        parts = [convert(chunk) for chunk in column.chunks]
        if len({(part.shape[1:], part.dtype) for part in parts}) == 1:
            return np.concatenate(parts)
        return objects((row for part in parts for row in part), len(column))

    return converted


def _converter(kind: pa.DataType, leaves: Leaves) -> Converter:
    convert = _dense_converter(kind, leaves)
    if convert is None:
        listed = python_converter(kind)
        if (image := types.image_options(kind)) and image.get("decode"):
            return lambda array: stacked([row and _pixels(row, leaves) for row in listed(array)])
        return lambda array: objects(listed(array), len(array))

    def converted(array: pa.Array) -> Any:
        if not array.null_count:
            return convert(array)
        valid: Any = arrays.validity(array)
        present = convert(array.filter(arrays.from_numpy(valid)))
        result = np.full(len(array), None, object)
        result[valid] = (
            present if present.ndim == 1 and present.dtype.kind not in "mM" else objects(present, len(present))
        )
        return result

    return converted


def _dense_converter(kind: pa.DataType, leaves: Leaves) -> Converter | None:
    """The converter for arrays with no nulls, or None if the values have no NumPy form."""
    if types.is_number(kind):
        return _number_converter(types.NUMBER_DTYPES[kind.id], leaves)
    if pa.types.is_boolean(kind):
        return lambda array: arrays.bits(array.buffers()[1], array.offset, len(array)).astype(leaves.dtype or bool)
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        dtype = np.dtype(f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
        return lambda array: arrays.numbers(array, dtype).copy()
    if pa.types.is_date32(kind):
        return lambda array: arrays.numbers(array, np.dtype(np.int32)).astype("M8[D]")
    if types.is_tensor(kind):
        leaves = Leaves(leaves.dtype, False, leaves.channels_first)
    if isinstance(kind, pa.FixedShapeTensorType):
        flat, axes = _converter(kind.storage_type, leaves), kind.permutation or range(len(kind.shape))
        order = (0, *(axis + 1 for axis in axes))
        return lambda array: flat(array.storage).reshape(len(array), *kind.shape).transpose(order)
    if types.is_list(kind):
        return _list_converter(kind, _converter(kind.value_type, leaves))
    if pa.types.is_struct(kind) and kind.num_fields and types.image_options(kind) is None:
        names, fields = kind.names, list(enumerate(_converter(child.type, leaves) for child in kind))
        return lambda array: objects(rows_of(names, [each(array.field(at)) for at, each in fields]), len(array))
    return None


def _number_converter(stored: np.dtype[Any], leaves: Leaves) -> Converter:
    wanted = leaves.dtype or (np.dtype(np.int64) if leaves.widen and stored.kind in "iu" else stored)

    def same(array: pa.Array) -> NDArray:
        values = arrays.numbers(array, stored)
        return values if values.flags.writeable else values.copy()  # Only a fresh gather is writeable.

    def checked(array: pa.Array) -> NDArray:
        values = arrays.numbers(array, stored)
        with np.errstate(invalid="ignore"):
            result = values.astype(wanted)
        if np.array_equal(result, values) and np.array_equal(result < 0, values < 0):
            return result
        if leaves.dtype is None:
            return values.copy()
        raise SchemaError(f"dtypes= asks for {wanted}, which cannot hold {values[result != values][:1].tolist()}.")

    if wanted == stored:
        return same
    if wanted.kind == "f" or np.can_cast(stored, wanted):
        return lambda array: arrays.numbers(array, stored).astype(wanted)
    return checked


def _list_converter(kind: pa.DataType, convert: Converter) -> Converter:
    size = types.list_size(kind)
    restack = kind.value_type.num_fields > 0

    def fixed(array: pa.Array) -> NDArray:
        assert size is not None
        count = len(array)
        values: NDArray = convert(array.values.slice(array.offset * size, count * size))
        if values.dtype.kind == "O":
            return cut(values, [row * size for row in range(count + 1)])
        return values.reshape(count, size, *values.shape[1:])

    def ragged(array: pa.Array) -> NDArray:
        offsets, items = arrays.list_parts(array)
        values: NDArray = convert(items)
        cuts, count = offsets.tolist(), len(array)
        if values.dtype.kind != "O" and count and cuts[1] * count == cuts[-1] and (np.diff(offsets) == cuts[1]).all():
            return values.reshape(count, cuts[1], *values.shape[1:])
        if items.null_count and count > 1:  # Keep the dtype of each row that has no null of its own.
            return objects((convert(items[start:stop]) for start, stop in itertools.pairwise(cuts)), count)
        return cut(values, cuts)

    def cut(values: NDArray, cuts: list[int]) -> NDArray:
        rows = [values[start:stop] for start, stop in itertools.pairwise(cuts)]
        if restack and values.dtype.kind == "O":
            rows = [stacked(list(row)) for row in rows]
        return objects(rows, len(rows))

    return ragged if size is None else fixed


def _pixels(image: Any, leaves: Leaves) -> NDArray:
    pixels = np.array(image, leaves.dtype)
    return np.atleast_3d(pixels).transpose(2, 0, 1) if leaves.channels_first else pixels


def torch_leaves(dtype: Any) -> tuple[Leaves, Any]:
    """Return how to convert numbers for torch, and the function that then makes a tensor of an array."""
    torch = import_extra("torch", "torch")
    name = None if dtype is None else dtype_name(dtype)
    if name == "bfloat16":
        return Leaves(np.dtype(np.float32), True, True), lambda array: torch.from_numpy(array).bfloat16()
    return Leaves(None if name is None else np.dtype(name), True, True), torch.from_numpy


def dtype_name(dtype: Any) -> str:
    """Name a NumPy or torch dtype, however it is given."""
    text = str(dtype).removeprefix("torch.")
    try:
        return text if text == "bfloat16" else np.dtype(text if str(dtype).startswith("torch.") else dtype).name
    except TypeError:
        raise ArgumentError(f"{dtype!r} is not a dtype.") from None


def torch_converter(kind: pa.DataType, dtype: Any = None) -> Converter:
    """Return a function from a column to a tensor, or to a list where the rows do not stack."""
    leaves, wrap = torch_leaves(dtype)
    if not any(_has_tensor_form(part.type) for part in types.descendants(pa.field("", kind))):
        return python_converter(kind)
    convert = numpy_converter(kind, leaves)
    return lambda column: as_torch(convert(column), wrap)


def _has_tensor_form(kind: pa.DataType) -> bool:
    return (
        types.is_number(kind) or types.is_tensor(kind) or pa.types.is_boolean(kind) or bool(types.image_options(kind))
    )


def as_torch(value: Any, wrap: Any) -> Any:
    """Turn the numeric NumPy arrays in `value` into tensors, with `wrap`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            return wrap(value)
        return [as_torch(item, wrap) for item in value]
    if isinstance(value, np.number | np.bool_):
        return wrap(np.asarray(value))
    if isinstance(value, dict):
        return {key: as_torch(item, wrap) for key, item in value.items()}
    return value
