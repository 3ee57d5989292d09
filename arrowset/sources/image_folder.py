"""Folders of image files, labelled by their folder or described by a metadata file beside them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from arrowset.sources.reader import Reader, Reading
from arrowset.values import arrays, types

METADATA_FILES = {"metadata.jsonl": "json", "metadata.csv": "csv", "metadata.parquet": "parquet"}


@dataclass(frozen=True)
class ImageFolder(Reader):
    endings = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".jp2", ".avif")

    drop_labels: bool | None = None
    drop_metadata: bool | None = None
    _described: Mapping[str, list[dict[str, Any]]] | None = field(default=None, repr=False)  # By each image's name.

    def batches(self, reading: Reading) -> Iterator[Any]:
        file = reading.piece.file
        with file.open() as stream:
            parts = [
                arrays.from_strings([stream.read()], pa.binary()),
                arrays.from_strings([os.path.basename(file.name)], pa.string()),
            ]
        if self._described is not None and file.name not in self._described:
            raise file.error("no metadata file has a row for it. Add one, or pass drop_metadata=True.")
        for described in [{}] if self._described is None else self._described[file.name]:
            image = arrays.make_struct(types.image_type(), 1, parts)
            yield {"image": image, **{name: [value] for name, value in described.items()}}
