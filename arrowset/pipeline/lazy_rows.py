"""What a user's function is given: rows and batches whose columns become Python objects only when it reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from arrowset.errors import ColumnNotFoundError
from arrowset.values import types
from arrowset.values.arrays import Column
from arrowset.values.images import is_image_class
from arrowset.values.infer import as_numpy, is_array_class
from arrowset.values.row_buffer import FIXED, snapshot
from arrowset.values.to_python import Converter
from arrowset.views.rows import Rows


class Marker:
    """Stands where a value is not."""


ABSENT, DELETED = Marker(), Marker()


class Chunk(dict[str, Any]):
    """The converted columns of some consecutive rows. A column is read and converted on first use."""

    def __init__(
        self, views: Mapping[str, Rows], converters: Mapping[str, Converter], rows: range, watch: bool
    ) -> None:
        self.views, self.converters, self.rows = views, converters, rows
        self.watch = watch  # Whether edits that the function makes in place count.
        self._originals: dict[str, Any] = {}
        self.read_error: Exception | None = None
        self._stored: dict[str, Column] = {}

    def stored(self, name: str) -> Column:
        if name not in self._stored:
            try:
                self._stored[name] = self.views[name].slice(self.rows.start, self.rows.stop)[0]
            except Exception as error:
                self.read_error = error  # Not the function's fault, and so never skipped.
                raise
        return self._stored[name]

    def __missing__(self, name: str) -> Any:
        if name not in self.converters:
            raise ColumnNotFoundError(f"There is no column {name!r}. The columns are {list(self.converters)}.")
        values = self[name] = self.converters[name](self.stored(name))
        kind = self.stored(name).type
        if self.watch and (types.image_options(kind) or not (kind.num_fields or types.is_extension(kind))):
            self._originals[name] = (
                snapshot(values)[0] if kind.num_fields or type(values) is not list else values.copy()
            )
        return values

    @property
    def watched(self) -> list[str]:
        """The columns that the function has seen, and so may have edited."""
        return list(self) if self.watch else []

    def original(self, name: str) -> Any:
        """A column as it was before any edit. Where copying is dearer than converting again, that waits until now."""
        if name not in self._originals:
            self._originals[name] = self.converters[name](self.stored(name))
        return self._originals[name]

    def is_unchanged(self, name: str, values: Any, places: Sequence[int] | None = None) -> bool:
        """Whether `values` are the column's own, or its own at `places`."""
        first = places[0] if places else 0
        is_new = name not in self._originals and type(values) is list and len(values) > 1 and values is not self[name]
        if is_new and not same(values[0], self.converters[name](self.stored(name).slice(first, 1))[0]):
            return False
        original = self.original(name)
        return same(values, original if places is None else [original[at] for at in places])


class LazyRow(MutableMapping[str, Any]):
    """One row of a chunk. `edits` holds what the function assigned and deleted."""

    __slots__ = ("_at", "_chunk", "edits")

    def __init__(self, chunk: Chunk, at: int) -> None:
        self._chunk = chunk
        self._at = at
        self.edits: dict[str, Any] | None = None

    def __getitem__(self, name: str) -> Any:
        if self.edits is None or name not in self.edits:
            return self._chunk[name][self._at]
        if self.edits[name] is DELETED:
            raise KeyError(name)
        return self.edits[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if self.edits is None:
            self.edits = {}
        self.edits[name] = value

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self[name] = DELETED

    def __contains__(self, name: object) -> bool:
        if self.edits is not None and name in self.edits:
            return self.edits[name] is not DELETED
        return name in self._chunk.converters

    def __iter__(self) -> Iterator[str]:
        return iter([name for name in {**self._chunk.converters, **(self.edits or {})} if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __ior__(self, other: Mapping[str, Any]) -> LazyRow:
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return dict, (dict(self),)

    def __repr__(self) -> str:
        return repr(dict(self))


class LazyBatch(LazyRow):
    """All rows of a chunk, as a mapping of columns."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return self._chunk[name] if self.edits is None or name not in self.edits else super().__getitem__(name)


def same(a: Any, b: Any) -> bool:
    """Whether two values are equal and of the same types, so that storing one for the other changes nothing."""
    if a is b:
        return True
    kind = type(a)
    if kind is list or kind is tuple:
        if type(b) is not kind or len(a) != len(b):
            return False
        if a and (type(a[0]) in FIXED or type(a[0]) is str) and a[0] is not None:
            try:
                alike = type(a[0]) is type(b[0]) and type(a[-1]) is type(b[-1]) and bool(a == b)
                return alike and (type(a[0]) is not float or 0.0 not in a or all(map(same, a, b)))
            except (ValueError, RuntimeError):  # An array further on has no truth value.
                return False
        return all(map(same, a, b))
    if kind is dict:
        return type(b) is dict and list(a) == list(b) and all(map(same, a.values(), b.values()))
    if is_image_class(kind):
        return is_image_class(type(b)) and (a.mode, a.size, a.tobytes()) == (b.mode, b.size, b.tobytes())
    if is_array_class(kind) or isinstance(a, np.generic):
        if not (is_array_class(type(b)) or isinstance(b, np.generic)):
            return False
        a, b = as_numpy(a), as_numpy(b)
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        return all(map(same, a.flat, b.flat)) if a.dtype.hasobject else bool(a.tobytes() == b.tobytes())
    return type(b) is kind and bool(a == b) and (kind in (str, bytes) or repr(a) == repr(b))  # Time zones, -0.0.
