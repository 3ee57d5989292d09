"""Parquet out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from arrowset.values import huggingface, types


def write(
    schema: pa.Schema, tables: Iterable[pa.Table], sink: Any, batch_size: int | None = None, **options: Any
) -> None:
    """Class names and images are described in the way that `datasets` reads too."""
    leaves = (part.type for field in schema for part in types.descendants(field))
    if any(pa.types.is_floating(kind) for kind in leaves):  # A dictionary of floats costs time and rarely saves space.
        options.setdefault(
            "use_dictionary",
            [field.name for field in schema if not field.type.num_fields and not pa.types.is_floating(field.type)],
        )
    with pq.ParquetWriter(sink, schema.with_metadata(huggingface.metadata_for(schema)), **options) as writer:
        for table in tables:
            writer.write_table(table, batch_size)
