"""Features: thin descriptions of Arrow types, under the names that `datasets` uses."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError
from arrowset.values import types
from arrowset.values.lazy import lazy

_DTYPE_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}
_DTYPE_NAMES |= {"date32[day]": "date32", "date64[ms]": "date64"}


def _parse_dtype(dtype: str) -> pa.DataType:
    if zoned := re.fullmatch(r"timestamp\[(\w+), *tz=(.+)\]", dtype):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"(decimal(?:32|64|128|256))\((\d+), *(-?\d+)\)", dtype):
        return getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3]))
    try:
        return pa.type_for_alias("float32" if dtype == "float" else dtype)
    except ValueError:
        raise ArgumentError(f"{dtype!r} is not a dtype. Use a name such as 'int32', or a pyarrow type.") from None


class Feature:
    """A description of one column, or of a part of one. Two are equal if they describe the same thing."""

    def field(self, name: str) -> pa.Field:
        """Return the Arrow field that stores this feature."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Feature) and self.field("").equals(other.field(""), check_metadata=True)

    def __hash__(self) -> int:
        return hash(self.field(""))


class Value(Feature):
    """A scalar, named as in `Value("int32")`, or any pyarrow type."""

    def __init__(self, dtype: str | pa.DataType) -> None:
        self.pa_type = _parse_dtype(dtype) if isinstance(dtype, str) else dtype
        self.dtype: str = _DTYPE_NAMES.get(str(self.pa_type), str(self.pa_type))

    def field(self, name: str) -> pa.Field:
        return pa.field(name, self.pa_type)

    def __repr__(self) -> str:
        return f"Value({self.dtype!r})"


class List(Feature):
    """A list of `feature`, of any length or of a fixed `length`. A `large` list has 64-bit offsets."""

    def __init__(self, feature: Any, length: int = -1, *, large: bool = False) -> None:
        self.feature, self.length, self.large = feature, length, large

    def field(self, name: str) -> pa.Field:
        size = None if self.length < 0 else self.length
        return pa.field(name, types.list_type(field_of("item", self.feature), size, self.large))

    def __repr__(self) -> str:
        return f"List({self.feature!r}{f', length={self.length}' * (self.length >= 0)}{', large=True' * self.large})"


class Tensor(List):
    """An array of one `shape` and `dtype`. An axis whose size is None may differ from row to row."""

    def __init__(self, shape: Sequence[int | None], dtype: Any) -> None:
        if not shape:
            raise ArgumentError("A tensor needs at least one axis. Use Value for a scalar.")
        leaf = Value(dtype if isinstance(dtype, str | pa.DataType) else np.dtype(dtype).name)
        self.shape, self.dtype = tuple(shape), leaf.dtype
        super().__init__(Tensor(shape[1:], dtype) if shape[1:] else leaf, -1 if shape[0] is None else shape[0])

    def field(self, name: str) -> pa.Field:
        return pa.field(name, types.list_type(self.feature.field(types.TENSOR_AXIS), self.shape[0]))

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype!r})"


class ClassLabel(Feature):
    """An int64 class number with a name for each class. -1 marks a row with no label."""

    dtype = "int64"

    def __init__(self, num_classes: int | None = None, names: Sequence[Any] | None = None) -> None:
        if names is None and not isinstance(num_classes, int):
            raise ArgumentError("ClassLabel needs names=[...] or num_classes=<integer>.")
        self.names = [str(name) for name in (range(num_classes or 0) if names is None else names)]
        self.num_classes = len(self.names)
        if num_classes not in (None, self.num_classes):
            raise ArgumentError(f"ClassLabel got {self.num_classes} names but num_classes={num_classes}.")
        if len(set(self.names)) < self.num_classes:
            raise ArgumentError("The names of a ClassLabel must differ from each other.")

    @lazy
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def str2int(self, values: str | Iterable[str]) -> Any:
        """Return the number of a class name, or the numbers of several."""
        if not isinstance(values, str):
            return [self.str2int(value) for value in values]
        if values not in self._numbers:
            raise ArgumentError(f"{values!r} is not one of the {self.num_classes} class names {self.names[:20]}.")
        return self._numbers[values]

    def int2str(self, values: int | Iterable[int]) -> Any:
        """Return the name of a class number, or the names of several."""
        number: Any = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(number, Iterable):
            return [self.int2str(value) for value in number]
        if not 0 <= number < self.num_classes:
            raise ArgumentError(f"{number} is not a class number from 0 to {self.num_classes - 1}.")
        return self.names[number]

    def field(self, name: str) -> pa.Field:
        return types.marked(pa.field(name, pa.int64()), "ClassLabel", names=self.names)

    def __repr__(self) -> str:
        return f"ClassLabel(names={self.names})"


@dataclass(frozen=True, eq=False)
class Image(Feature):
    """An encoded image file, read as a Pillow image in `mode`, or as its bytes and path if `decode` is false."""

    mode: str | None = None
    decode: bool = True

    def field(self, name: str) -> pa.Field:
        return pa.field(name, types.image_type(self.mode, self.decode))


@dataclass(frozen=True, eq=False)
class Json(Feature):
    """Any JSON value, read back as it was written."""

    def field(self, name: str) -> pa.Field:
        return pa.field(name, types.JSON)


def field_of(name: str, feature: Any) -> pa.Field:
    """Return the field for a feature, a dict of features (a struct), a list of one feature, or an Arrow type."""
    if isinstance(feature, Feature):
        return feature.field(name)
    if isinstance(feature, pa.DataType):
        return pa.field(name, feature)
    if isinstance(feature, Mapping):
        return pa.field(name, pa.struct([field_of(key, child) for key, child in feature.items()]))
    if isinstance(feature, list) and len(feature) == 1:
        return List(feature[0]).field(name)
    package = type(feature).__module__.partition(".")[0]
    raise ArgumentTypeError(f"{feature!r} is from {package}. Use arrowset's features, such as arrowset.Value('int32').")


def feature_of(field: pa.Field) -> Any:
    """Return the feature that describes `field`."""
    kind = field.type
    if (names := types.label_names(field)) is not None:
        return ClassLabel(names=names)
    if (options := types.image_options(kind)) is not None:
        return Image(options.get("mode"), options.get("decode", True))
    if types.is_json(kind):
        return Json()
    if pa.types.is_struct(kind):
        return {child.name: feature_of(child) for child in kind}
    if not types.is_list(kind):
        return Value(kind)
    inner, size = feature_of(kind.value_field), types.list_size(kind)
    if types.is_tensor(kind) and isinstance(inner, Value | Tensor) and not types.is_large(kind):
        return Tensor((size, *getattr(inner, "shape", ())), inner.dtype)
    return List(inner, -1 if size is None else size, large=types.is_large(kind))


class Features(dict[str, Any]):
    """The features of a dataset, by column name."""

    @classmethod
    def from_arrow_schema(cls, schema: pa.Schema) -> Features:
        """Describe an Arrow schema."""
        return cls({field.name: feature_of(field) for field in schema})

    @property
    def arrow_schema(self) -> pa.Schema:
        """The Arrow schema that stores these features."""
        fields = (field_of(name, feature) for name, feature in self.items())
        return pa.schema([field.with_type(types.plain_type(field.type)) for field in fields])

    def copy(self) -> Features:
        return Features(self)


def declared_fields(features: Mapping[str, Any] | pa.Schema | None) -> dict[str, pa.Field]:
    """Turn a `features=` argument into fields by column name."""
    if isinstance(features, pa.Schema):
        features = Features.from_arrow_schema(features)
    return {field.name: field for field in Features(features or {}).arrow_schema}
