"""The forms that rows and batches are handed out in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, import_extra, one_of
from arrowset.values import arrays, types
from arrowset.values.arrays import Column
from arrowset.values.to_numpy import Leaves, dtype_name, numpy_converter, objects, torch_converter
from arrowset.values.to_python import Converter, collector_paused, python_converter, rows_of

_WORTH_PAUSING = 1000
TABLE_FORMATS = ("arrow", "pandas")
_OTHER_SPELLINGS: dict[str | None, str | None] = {"python": None, "np": "numpy", "pt": "torch", "pytorch": "torch"}
_OTHER_SPELLINGS |= {"pa": "arrow", "pyarrow": "arrow", "pd": "pandas"}


@dataclass(frozen=True)
class Format:
    """What `with_format` and `with_transform` set."""

    type: str | None = None
    columns: tuple[str, ...] | None = None
    output_all_columns: bool = False
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    transform: Callable[[dict[str, Any]], Any] | None = None

    def __post_init__(self) -> None:
        one_of("The format", self.type, (None, "numpy", "torch", *TABLE_FORMATS))

    def shown(self, names: Sequence[str]) -> list[str]:
        """Which of a dataset's columns are read."""
        if self.columns is None or self.output_all_columns:
            return list(names)
        return [name for name in names if name in self.columns]

    def following(
        self, before: Sequence[str], after: Sequence[str], renamed: Mapping[str, str] | None = None
    ) -> Format:
        """This format for a dataset whose columns changed. New columns are formatted too."""
        if self.columns is None and not self.dtypes:
            return self
        old = {(renamed or {}).get(name, name): name for name in before}
        kept = self.columns and tuple(name for name in after if name not in old or old[name] in self.columns)
        return replace(
            self, columns=kept, dtypes={name: self.dtypes[old[name]] for name in after if old.get(name) in self.dtypes}
        )

    def stored(self) -> dict[str, Any] | None:
        """What a saved dataset remembers of its format. A transform is code, and is never stored."""
        if self.transform is not None or self == PLAIN:
            return None
        dtypes = {name: dtype_name(dtype) for name, dtype in self.dtypes.items()}
        return {
            "type": self.type,
            "columns": self.columns,
            "output_all_columns": self.output_all_columns,
            "dtypes": dtypes,
        }

    @staticmethod
    def restored(stored: Mapping[str, Any] | None) -> Format:
        if not stored:
            return PLAIN
        columns = None if stored["columns"] is None else tuple(stored["columns"])
        return Format(stored["type"], columns, stored["output_all_columns"], stored["dtypes"])

    @staticmethod
    def checked(
        schema: pa.Schema, kind: str | None, columns: Any, output_all_columns: bool, dtypes: Any, dtype: Any = None
    ) -> Format:
        """Return the format for the arguments of `with_format`."""
        names = None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)
        dtypes = {**(dict.fromkeys(schema.names, dtype) if dtype is not None else {}), **(dtypes or {})}
        types.positions(schema, [*(names or ()), *dtypes])
        kind = _OTHER_SPELLINGS.get(kind, kind)
        if dtypes and kind not in ("numpy", "torch"):
            raise ArgumentError(f"dtypes= applies to the formats 'numpy' and 'torch', not {kind!r}.")
        if "bfloat16" in list(map(dtype_name, dtypes.values())) and kind != "torch":
            raise ArgumentError("NumPy has no bfloat16.")
        return Format(kind, names, output_all_columns, dtypes)

    def converter(self, column: pa.Field) -> Converter:
        """Return the function that turns this column into what the user sees."""
        dtype = self.dtypes.get(column.name)
        if self.type is None or (self.columns is not None and column.name not in self.columns):
            return python_converter(column.type)
        if self.type == "torch":
            return torch_converter(column.type, dtype)
        if self.type == "numpy":
            return numpy_converter(column.type, Leaves(None if dtype is None else np.dtype(dtype_name(dtype))))
        if self.type == "pandas":
            return lambda values: import_extra("pandas", "pandas").Series(
                _for_pandas(values), name=column.name, copy=False
            )
        return lambda values: pa.chunked_array(arrays.chunks(values), values.type)


PLAIN = Format()


class Formatter:
    """Turns the columns of one schema into batches and rows."""

    def __init__(self, schema: pa.Schema, form: Format) -> None:
        self.schema, self.format, self.names = schema, form, schema.names
        self.converters = [] if form.type in TABLE_FORMATS else [form.converter(column) for column in schema]

    @property
    def has_images(self) -> bool:
        return any(map(types.has_images, self.schema))

    def _converted(self, columns: Sequence[Column]) -> dict[str, Any]:
        return {name: convert(column) for name, convert, column in zip(self.names, self.converters, columns)}

    def batch(self, columns: Sequence[Column]) -> Any:
        """A dict of columns, or a table in the table formats."""
        form = self.format
        if form.type in TABLE_FORMATS:
            return arrays.table_of(columns, self.schema) if form.type == "arrow" else to_pandas(self.names, columns)
        if columns and len(columns[0]) > _WORTH_PAUSING:
            with collector_paused():
                batch = self._converted(columns)
        else:
            batch = self._converted(columns)
        if form.transform is None:
            return batch
        rest = {name: batch.pop(name) for name in self.names if form.columns is not None and name not in form.columns}
        result = form.transform(batch)
        if not isinstance(result, Mapping):
            raise ArgumentTypeError(f"A transform must return a dict of columns, not {type(result).__name__}.")
        return {**result, **rest} if rest else result

    def rows(self, columns: Sequence[Column], count: int) -> list[Any]:
        """One dict a row, or one table a row in the table formats."""
        if self.format.type in TABLE_FORMATS:
            return [
                self.batch(columns if count == 1 else [part.slice(row, 1) for part in columns]) for row in range(count)
            ]
        batch = self.batch(columns)
        for name, values in batch.items() if self.format.transform is not None else ():
            if isinstance(values, str | bytes) or not hasattr(values, "__len__") or len(values) != count:
                raise ArgumentTypeError(
                    f"To give rows, a transform must return {count} values for {name!r}: one a row."
                )
        return rows_of(list(batch), batch.values()) if batch else [{} for _ in range(count)]


def _for_pandas(column: Column) -> Any:
    kind = column.type
    if types.is_number(kind) and not column.null_count:
        return np.concatenate(
            [arrays.numbers(chunk) for chunk in arrays.chunks(column)] or [arrays.numbers(arrays.whole(column))]
        )
    if kind.num_fields or types.is_extension(kind):
        values = (numpy_converter(kind) if types.is_list(kind) or types.is_tensor(kind) else python_converter(kind))(
            column
        )
        is_flat = isinstance(values, np.ndarray) and values.ndim == 1
        return values if is_flat else objects(values, len(column))
    if pa.types.is_integer(kind):  # With nulls, the default would make floats of the other values.
        nullable = import_extra("pandas", "pandas").array(np.zeros(0, types.NUMBER_DTYPES[kind.id])).dtype
        return column.to_pandas(types_mapper=lambda _: nullable).array
    values = column.to_pandas().array
    return values if types.is_bytes(kind) else values.copy()


def to_pandas(names: Sequence[str], columns: Sequence[Column]) -> Any:
    """Return a DataFrame of the same values, which the caller may edit."""
    return import_extra("pandas", "pandas").DataFrame(dict(zip(names, map(_for_pandas, columns))), copy=False)
