"""Hand rows to other libraries."""

from __future__ import annotations

import os
from typing import Any

import pyarrow as pa

from arrowset.errors import SchemaError, import_extra
from arrowset.store import cache
from arrowset.values import huggingface, types
from arrowset.values.cast import conform
from arrowset.views.rows import Rows, scan


def to_polars(table: pa.Table) -> Any:
    return import_extra("polars", "polars").from_arrow(table, rechunk=False)


def to_huggingface(rows: Rows, fingerprint: str) -> Any:
    """Write the stream that `datasets` maps. A table in memory would be copied into each of its workers."""
    datasets = import_extra("datasets", "huggingface")
    schema = pa.schema(map(_without_tensor_type, rows.schema))
    for field in schema:
        if huggingface.describe(field) is None:
            raise SchemaError(f"`datasets` has no feature for {field.type}. Remove or convert it.", field.name)
    folder = cache.temporary_folder()
    os.makedirs(folder.location)
    path, schema = folder.name(f"{fingerprint}.arrow"), schema.with_metadata(huggingface.metadata_for(schema))
    with pa.OSFile(path, "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
        for _, table in scan(rows):
            writer.write_table(conform(table, schema))
    return datasets.Dataset.from_file(path)


def _without_tensor_type(field: pa.Field) -> pa.Field:
    if not isinstance(field.type, pa.FixedShapeTensorType):
        return field
    return field.with_type(types.list_type(pa.field("item", field.type.value_type), field.type.storage_type.list_size))
