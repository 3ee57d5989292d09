"""Python values to and from the text of a Json column."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from arrowset.errors import SchemaError
from arrowset.values import arrays, types

_SCALARS = frozenset({str, int, float, bool, type(None)})


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist") and getattr(getattr(value, "dtype", None), "kind", "") not in ("m", "M"):
        return value.tolist()
    raise SchemaError(f"objects whose keys or types differ are kept as JSON, which cannot hold {type(value).__name__}.")


_decode = json.JSONDecoder().decode
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain, check_circular=False).encode


def require_text_keys(keys: Any) -> None:
    for key in keys:
        if not isinstance(key, str):
            raise SchemaError(f"the key {key!r} is not a string, and would come back as one.")


def _check(value: Any, depth: int) -> None:
    if depth > types.MAX_DEPTH:
        raise SchemaError(types.TOO_DEEP)
    if isinstance(value, dict | Mapping):
        require_text_keys(value)
        value = value.values()
    elif not isinstance(value, list | tuple):
        return
    for item in value:
        if type(item) not in _SCALARS:
            _check(item, depth + 1)


def encode_json(values: list[Any]) -> pa.Array:
    """Return a Json array of `values`."""
    _check(values, 0)
    texts = arrays.from_strings([_encode(value) for value in values if value is not None], pa.string())
    if len(texts) < len(values):
        texts = arrays.spread(texts, np.array([value is not None for value in values]))
    return pa.ExtensionArray.from_storage(types.JSON, texts)


def decode_json(array: pa.Array) -> list[Any]:
    """Return the values of a Json array."""
    try:
        return [None if text is None else _decode(text) for text in array.storage.to_pylist()]
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"a Json value is not valid JSON: {error}.") from None
