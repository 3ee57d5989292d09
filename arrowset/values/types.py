"""Questions about Arrow types, and the marks that features leave on them."""

from __future__ import annotations

import copyreg
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ColumnNotFoundError, SchemaError

MAX_DEPTH = 48  # Arrow's IPC format stops at 64 levels.
TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep."

JSON = pa.json_()
FEATURE_KEY = b"arrowset:feature"
TENSOR_AXIS = "tensor"  # The name of a list's child field when the list is an axis of a tensor.

NUMBER_DTYPES: dict[int, np.dtype[Any]] = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}
_LISTS = {pa.list_(pa.null()).id, pa.large_list(pa.null()).id, pa.list_(pa.null(), 1).id}
_BYTES = {pa.string().id, pa.large_string().id, pa.binary().id, pa.large_binary().id}
_LARGE = {pa.large_list(pa.null()).id, pa.large_string().id, pa.large_binary().id}

# pyarrow pickles these two without their child's name, marks and nullability, so a worker would see other features.
copyreg.pickle(pa.FixedSizeListType, lambda kind: (pa.list_, (kind.value_field, kind.list_size)))
copyreg.pickle(pa.LargeListType, lambda kind: (pa.large_list, (kind.field(0),)))


def is_number(kind: pa.DataType) -> bool:
    return kind.id in NUMBER_DTYPES


def is_list(kind: pa.DataType) -> bool:
    """Whether this is a list, a large list or a fixed-size list."""
    return kind.id in _LISTS


def is_bytes(kind: pa.DataType) -> bool:
    """Whether this is a string or binary type with offsets."""
    return kind.id in _BYTES


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_large(kind: pa.DataType) -> bool:
    """Whether this type has 64-bit offsets."""
    return kind.id in _LARGE


def is_extension(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType)


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.FixedShapeTensorType) or (is_list(kind) and kind.field(0).name == TENSOR_AXIS)


def list_size(kind: pa.DataType) -> int | None:
    """The length of a fixed-size list; None for other lists."""
    return getattr(kind, "list_size", None)


def list_type(child: pa.Field, size: int | None = None, large: bool = False) -> pa.DataType:
    if size is not None:
        return pa.list_(child, size)
    return pa.large_list(child) if large else pa.list_(child)


def children(kind: pa.DataType) -> list[pa.Field]:
    return [kind.field(position) for position in range(kind.num_fields)]


def descendants(field: pa.Field) -> Iterator[pa.Field]:
    """Yield `field` and every field nested in it."""
    yield field
    for child in children(field.type):
        yield from descendants(child)


def marked(field: pa.Field, feature: str, **options: Any) -> pa.Field:
    return field.with_metadata({FEATURE_KEY: json.dumps({"type": feature, **options})})


def _mark(field: pa.Field, feature: str) -> dict[str, Any] | None:
    text = (field.metadata or {}).get(FEATURE_KEY)
    mark = json.loads(text) if text else {}
    return mark if mark.pop("type", None) == feature else None


def label_names(field: pa.Field) -> list[str] | None:
    """The class names of a `ClassLabel` field; None for other fields."""
    mark = _mark(field, "ClassLabel")
    return None if mark is None else list(mark["names"])


def all_label_names(field: pa.Field) -> list[list[str]]:
    """The class names of each `ClassLabel` in a field, at any depth."""
    return [names for part in descendants(field) if (names := label_names(part)) is not None]


def image_options(kind: pa.DataType) -> dict[str, Any] | None:
    """The options of an `Image` type; None for other types. The mark is on a child, so it travels with arrays."""
    return _mark(kind.field(0), "Image") if pa.types.is_struct(kind) and kind.num_fields == 2 else None


def image_type(mode: str | None = None, decode: bool = True) -> pa.DataType:
    return pa.struct([marked(pa.field("bytes", pa.binary()), "Image", mode=mode, decode=decode), ("path", pa.string())])


def has_images(field: pa.Field) -> bool:
    return any(image_options(part.type) for part in descendants(field))


def needs_decoding(field: pa.Field) -> bool:
    """Whether Python values of this field differ from what Arrow stores."""
    return any(is_json(part.type) or image_options(part.type) is not None for part in descendants(field))


def plain_type(kind: pa.DataType, depth: int = 0) -> pa.DataType:
    """Return `kind` without the encodings that carry values along after their rows are dropped."""
    if depth > MAX_DEPTH:
        raise SchemaError(TOO_DEEP)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type, depth)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if not kind.num_fields or pa.types.is_union(kind):
        return kind
    fields = [child.with_type(plain_type(child.type, depth + 1)) for child in children(kind)]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*children(fields[0].type), keys_sorted=kind.keys_sorted)
    return list_type(fields[0], list_size(kind), is_large(kind) or pa.types.is_large_list_view(kind))


def positions(schema: pa.Schema, names: str | Sequence[str]) -> list[int]:
    """Return where each named column is in `schema`."""
    names = [names] if isinstance(names, str) else list(names)
    found = [schema.get_field_index(name) if isinstance(name, str) else -1 for name in names]
    if -1 in found:
        raise ColumnNotFoundError(f"There is no column {names[found.index(-1)]!r}. The columns are {schema.names}.")
    return found


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for position, name in enumerate(names) if name in names[:position])
        raise SchemaError(f"There would be two columns named {twice!r}. Rename or remove one.")
