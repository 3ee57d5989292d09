"""Turn row indices into one batch: gather, convert, pad and transform."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.dataset import Dataset
from arrowset.errors import ArgumentError, ArgumentTypeError, SchemaError, one_of, whole_number
from arrowset.values import arrays, types
from arrowset.values.arrays import Column, Ints
from arrowset.values.encode import Encoder
from arrowset.values.formats import Format
from arrowset.values.lazy import lazy
from arrowset.values.to_numpy import Leaves, dtype_name, numpy_converter, torch_leaves
from arrowset.values.to_python import Converter
from arrowset.views.packed import Packed
from arrowset.views.rows import Rows

MASK = "attention_mask"


@dataclass(frozen=True)
class Padding:
    values: Mapping[str, Any]
    side: str
    multiple: int

    def __post_init__(self) -> None:
        if not isinstance(self.values, Mapping):
            raise ArgumentTypeError('pad maps columns to their pad values, as in {"input_ids": 0, "labels": -100}.')
        one_of("padding_side", self.side, ("right", "left"))
        whole_number("pad_to_multiple_of", self.multiple, 1)


class Collator:
    """It is pickled to reach worker processes."""

    def __init__(
        self, dataset: Dataset, form: Format, padding: Padding, transform: Callable[[Any], Any] | None
    ) -> None:
        self.dataset, self.padding, self.transform = dataset, padding, transform
        own = dataset._format
        self.format = replace(form, dtypes={**own.dtypes, **form.dtypes} if form.type == own.type else form.dtypes)
        if own.transform is None:
            types.positions(dataset._reader.rows.schema, [*padding.values, *(set(form.dtypes) - {MASK})])
            if padding.values and MASK not in dataset.column_names and _is_padded_already(dataset._rows):
                raise ArgumentError("pack has padded these rows, so a mask would count that as tokens. Pad only here.")
            self._converters  # noqa: B018  (Refuses now what cannot be padded.)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @lazy
    def _converters(self) -> dict[str, Converter]:
        return self._converters_for(self.dataset._reader.rows.schema)

    def _converters_for(self, schema: pa.Schema) -> dict[str, Converter]:
        fills = {MASK: 0, **self.padding.values} if self.padding.values else {}
        return {
            field.name: self._padder(field, fills[field.name]) if field.name in fills else self.format.converter(field)
            for field in schema
        }

    def _padder(self, field: pa.Field, fill: Any) -> Converter:
        """Return a function from a column of lists to its dense array and its mask."""
        if not types.is_list(field.type):
            raise ArgumentTypeError(f"pad needs columns of lists, but {field.name!r} is {field.type}.")
        dtype, wrap = self.format.dtypes.get(field.name), np.asarray
        leaves = Leaves(None if dtype is None or self.format.type == "torch" else np.dtype(dtype_name(dtype)))
        if self.format.type == "torch":
            leaves, wrap = torch_leaves(dtype)
        convert, multiple = numpy_converter(field.type.value_type, leaves), self.padding.multiple

        def padded(column: Column) -> _Padded:
            lists = arrays.whole(column)
            lengths, values = (
                arrays.list_lengths(lists),
                convert(lists.flatten() if lists.null_count else arrays.list_parts(lists)[1]),
            )
            if values.dtype.kind not in "biuf":
                raise SchemaError(
                    "only lists of numbers, or of arrays of one shape, with no null in them can be padded.", field.name
                )
            value = arrays.exactly(fill, values.dtype, f"pad value of {field.name!r}")
            dense, mask = arrays.padded(
                values, lengths, -(-int(lengths.max()) // multiple) * multiple, value, self.padding.side == "left"
            )
            return _Padded(wrap(dense), mask)

        return padded

    def gathered(self, indices: Ints) -> Any:
        """The part of the work that runs no user code, and so may run ahead in a thread."""
        reader = self.dataset._reader
        if self.dataset._format.transform is not None:
            return indices
        return self._converted(self._converters, reader.rows.take(indices))

    def _converted(self, converters: dict[str, Converter], columns: list[Column]) -> dict[str, Any]:
        batch = {name: convert(column) for (name, convert), column in zip(converters.items(), columns)}
        if self.padding.values:
            leading = "input_ids" if "input_ids" in self.padding.values else next(iter(self.padding.values))
            if MASK not in batch:
                batch[MASK] = self._mask_converter(batch[leading].mask)
            batch = {name: value.dense if isinstance(value, _Padded) else value for name, value in batch.items()}
        return batch

    def _mask_converter(self, mask: arrays.Mask) -> Any:
        dtype = self.format.dtypes.get(MASK, "int64")
        if self.format.type != "torch":
            return mask.astype(dtype_name(dtype))
        leaves, wrap = torch_leaves(dtype)
        return wrap(mask.astype(leaves.dtype))

    def _transformed(self, indices: Ints) -> dict[str, Any]:
        """Apply the dataset's own transform. Lists that it gives become arrays where they can, and the rest stays."""
        batch, encoded = dict(self.dataset[indices]), []
        for name, values in batch.items():
            if name in self.padding.values or (name == MASK and self.padding.values):
                encoded.append(Encoder().column(name, values))
            elif isinstance(values, list):
                with suppress(SchemaError):
                    encoded.append(Encoder().column(name, values))
        schema = pa.schema([field for field, _ in encoded])
        types.positions(schema, list(self.padding.values))
        return batch | self._converted(self._converters_for(schema), [column for _, column in encoded])

    def finished(self, batch: Any, seed: int) -> Any:
        """Run the dataset's transform and the loader's on what `gathered` gave."""
        if self.transform is None and self.dataset._format.transform is None:
            return batch
        with _seeded(seed):
            batch = batch if self.dataset._format.transform is None else self._transformed(batch)
            return batch if self.transform is None else self.transform(batch)


def _is_padded_already(rows: Rows) -> bool:
    return (isinstance(rows, Packed) and rows.pads is not None) or any(map(_is_padded_already, rows.children))


@dataclass
class _Padded:
    dense: Any
    mask: arrays.Mask


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Make a transform's random numbers depend on the batch alone, and leave the caller's generators as they were."""
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    before = random.getstate(), np.random.get_state(), torch and torch.get_state()
    random.seed(seed)
    np.random.seed([seed >> 32, seed & 0xFFFFFFFF])
    if torch:
        torch.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
        if torch:
            torch.set_state(before[2])
