"""Features as `datasets` writes them in JSON, to and from Arrow fields. That package is not needed for it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from arrowset.values import types
from arrowset.values.features import ClassLabel, Image, Tensor, Value, feature_of

_EXTENSION_KEYS = (b"ARROW:extension:name", b"ARROW:extension:metadata")
_MEDIA = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def stripped(field: pa.Field) -> pa.Field:
    """Return a field without the extension types of `datasets`, which appear only while that package is imported."""
    kind = field.type
    if types.is_extension(kind) and kind.extension_name.startswith("datasets."):
        kind = kind.storage_type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(stripped, kind))
    elif types.is_list(kind):
        child = stripped(kind.value_field)
        child = child.with_name("item") if child.name == "element" else child  # As Parquet names it.
        kind = types.list_type(child, types.list_size(kind), types.is_large(kind))
    theirs = (field.metadata or {}).get(_EXTENSION_KEYS[0], b"").startswith(b"datasets.")
    return pa.field(field.name, kind, field.nullable, None if theirs else field.metadata)


def described_in(schema: pa.Schema) -> dict[str, Any]:
    """Return the features in a schema's metadata."""
    with suppress(ValueError, KeyError, TypeError):
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    return {}


def with_features(schema: pa.Schema, described: dict[str, Any]) -> pa.Schema:
    """Return a schema of the same layout, marked with the class names, images and tensors that `described` gives."""
    return pa.schema([_marked(stripped(field), described.get(field.name)) for field in schema])


def _marked(field: pa.Field, described: Any) -> pa.Field:
    kind = field.type
    if isinstance(described, list) and len(described) == 1:
        described = {"_type": "List", "feature": described[0]}
    if not isinstance(described, dict):
        return field
    name = described["_type"] if isinstance(described.get("_type"), str) else None
    if name == "ClassLabel" and kind == pa.int64():
        return ClassLabel(
            None if described.get("names") else described.get("num_classes"), described.get("names")
        ).field(field.name)
    if name == "Image" and kind == _MEDIA:
        return Image(described.get("mode"), described.get("decode", True)).field(field.name)
    if name and (name.startswith("Array") or described.get("id") == types.TENSOR_AXIS) and types.is_list(kind):
        return field.with_type(_as_tensor(kind))
    if types.is_list(kind):
        child = _marked(kind.value_field, described.get("feature"))
        return field.with_type(types.list_type(child, types.list_size(kind), types.is_large(kind)))
    if pa.types.is_struct(kind) and name == "Sequence":  # Before version 4, this meant a struct of lists.
        return _marked(field, {key: [child] for key, child in described["feature"].items()})
    if pa.types.is_struct(kind) and name is None:
        return field.with_type(pa.struct([_marked(child, described.get(child.name)) for child in kind]))
    return field


def _as_tensor(kind: pa.DataType) -> pa.DataType:
    if not types.is_list(kind):
        return kind
    return types.list_type(pa.field(types.TENSOR_AXIS, _as_tensor(kind.value_type)), types.list_size(kind))


def schema_of(described: dict[str, Any]) -> pa.Schema:
    """Return the schema for features alone, where there is no file to take the layout from."""

    def kind(feature: Any) -> pa.DataType:
        name = feature.get("_type") if isinstance(feature, dict) else "List"
        if not isinstance(name, str):
            return pa.struct({key: kind(child) for key, child in feature.items()})
        if name in ("List", "LargeList", "Sequence"):
            inner, length = (
                (feature[0], -1) if isinstance(feature, list) else (feature["feature"], feature.get("length", -1))
            )
            return types.list_type(pa.field("item", kind(inner)), None if length < 0 else length, name == "LargeList")
        if name.startswith("Array"):
            return Tensor([None] * len(feature["shape"]), feature["dtype"]).field("").type
        return (
            Value(feature["dtype"]).pa_type
            if name == "Value"
            else {"ClassLabel": pa.int64(), "Json": types.JSON}.get(name, _MEDIA)
        )

    return with_features(pa.schema({name: kind(feature) for name, feature in described.items()}), described)


def describe(field: pa.Field) -> Any:
    """Return the JSON feature that `datasets` has for a field, or None if it has none."""
    feature, kind = feature_of(field), field.type
    if isinstance(feature, ClassLabel):
        return {"_type": "ClassLabel", "names": feature.names}
    if isinstance(feature, Image):
        return {"_type": "Image", "mode": feature.mode, "decode": feature.decode}
    if types.is_json(kind):
        return {"_type": "Json"}
    if isinstance(feature, Value):
        return None if kind.num_fields or types.is_extension(kind) else {"_type": "Value", "dtype": feature.dtype}
    if isinstance(feature, dict):
        parts = {child.name: describe(child) for child in kind}
        return None if None in parts.values() else parts
    if (inner := describe(kind.value_field)) is None:
        return None
    if types.is_large(kind):
        return {"_type": "LargeList", "feature": inner}
    mark = types.TENSOR_AXIS if types.is_tensor(kind) else None  # `datasets` takes any id, but no key of ours.
    return {"_type": "List", "feature": inner, "length": feature.length, "id": mark}


def metadata_for(schema: pa.Schema) -> dict[str, str]:
    """Return the schema metadata from which `datasets` reads features."""
    features = {field.name: described for field in schema if (described := describe(field)) is not None}
    return {"huggingface": json.dumps({"info": {"features": features}})}
