"""What `ds["name"]` returns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ColumnNotFoundError
from arrowset.values import arrays
from arrowset.values.formats import Format
from arrowset.values.lazy import lazy
from arrowset.values.to_numpy import numpy_converter
from arrowset.values.to_python import Converter
from arrowset.views.reader import Reader, selection
from arrowset.views.rows import Rows, read, scan


class LazyColumn(Sequence[Any]):
    """One column, read only where it is indexed. Index it with a name to get a field of a struct."""

    def __init__(self, rows: Rows, form: Format, path: tuple[str, ...] = ()) -> None:
        self._rows, self._format, self._path = rows, form, path
        self._field = rows.schema.field(0)
        for name in path:
            if not pa.types.is_struct(self._field.type) or name not in self._field.type.names:
                raise ColumnNotFoundError(f"{self._field.type} has no field {name!r}.")
            self._field = self._field.with_type(self._field.type.field(name).type)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyColumn, (self._rows, self._format, self._path)

    @lazy
    def _convert(self) -> Converter:
        return self._format.converter(self._field)

    def _inner(self, column: arrays.Column) -> arrays.Column:
        for name in self._path:
            column = column.flatten()[column.type.get_field_index(name)]
        return column

    def __len__(self) -> int:
        return self._rows.num_rows

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return LazyColumn(self._rows, self._format, (*self._path, key))
        chosen = selection(key, len(self))
        if not isinstance(chosen, int):
            return self._convert(self._inner(read(self._rows, chosen)[0]))
        if self._format.type is None and not self._path:
            return self._rows.row(chosen)[self._field.name]
        return self._convert(self._inner(self._rows.single(chosen)[0]))[0]

    def __iter__(self) -> Iterator[Any]:
        tables = scan(self._rows, budget=2**20)
        return chain.from_iterable(self._convert(self._inner(table.column(0))) for _, table in tables)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> arrays.NDArray:
        convert = self._convert if self._format.type == "numpy" else numpy_converter(self._field.type)
        return np.asarray(convert(self._inner(read(self._rows, range(len(self)))[0])), dtype)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, list | tuple | LazyColumn):
            return list(self) == list(other)
        return np.asarray(self) == other if self._format.type == "numpy" else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        shown = [text if len(text := repr(value)) <= 80 else f"{text[:77]}..." for value in self[:5]]
        return f"Column([{', '.join(shown + ['...'] * (len(self) > 5))}])"


class TransformedColumn(Sequence[Any]):
    """One column of what a dataset's transform gives."""

    def __init__(self, reader: Reader, name: str) -> None:
        self._reader, self._name = reader, name

    def __len__(self) -> int:
        return self._reader.rows.num_rows

    def __getitem__(self, key: Any) -> Any:
        if self._name not in (result := self._reader.get(key)):
            raise ColumnNotFoundError(f"The transform gives the columns {list(result)}, not {self._name!r}.")
        return result[self._name]

    def __iter__(self) -> Iterator[Any]:
        return (value for start in range(0, len(self), 1000) for value in self[start : start + 1000])

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Sequence) else NotImplemented
