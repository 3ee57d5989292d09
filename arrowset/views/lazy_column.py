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
from arrowset.views.reader import selection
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
        convert, transform, name = self._format.converter(self._field), self._format.transform, self._field.name
        return convert if transform is None else lambda column: transform({name: convert(column)})[name]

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
        if self._format.type is None and self._format.transform is None and not self._path:
            return self._rows.row(chosen)[self._field.name]
        return self._convert(self._inner(self._rows.take(np.array([chosen]))[0]))[0]

    def __iter__(self) -> Iterator[Any]:
        tables = scan(self._rows, budget=2**20)
        return chain.from_iterable(self._convert(self._inner(table.column(0))) for _, table in tables)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> arrays.NDArray:
        if self._format.transform is not None:
            return np.asarray(self[:], dtype)
        return np.asarray(numpy_converter(self._field.type)(self._inner(read(self._rows, range(len(self)))[0])), dtype)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, list | tuple | LazyColumn):
            return list(self) == list(other)
        return np.asarray(self) == other if self._format.type == "numpy" else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        shown = [text if len(text := repr(value)) <= 80 else f"{text[:77]}..." for value in self[:5]]
        return f"Column([{', '.join(shown + ['...'] * (len(self) > 5))}])"
