"""Folders of image files, labelled by their folder or described by a metadata file beside them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from arrowset.sources.inputs import InputFile
from arrowset.sources.reader import Reader, Reading
from arrowset.values import arrays, types

METADATA_FILES = {"metadata.jsonl": "json", "metadata.csv": "csv", "metadata.parquet": "parquet"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("validation", "valid", "val", "dev"), "validation")


@dataclass(frozen=True)
class ImageFolder(Reader):
    endings = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".jp2", ".avif")

    drop_labels: bool | None = None
    drop_metadata: bool | None = None
    _described: Mapping[str, Mapping[str, Any]] | None = field(default=None, repr=False)  # By each image's name.

    def batches(self, reading: Reading) -> Iterator[Any]:
        file = reading.piece.file
        with file.open() as stream:
            parts = [
                arrays.from_strings([stream.read()], pa.binary()),
                arrays.from_strings([os.path.basename(file.name)], pa.string()),
            ]
        if self._described is not None and file.name not in self._described:
            raise file.error("no metadata file has a row for it. Add one, or pass drop_metadata=True.")
        described = {} if self._described is None else self._described[file.name]
        yield {
            "image": arrays.make_struct(types.image_type(), 1, parts),
            **{name: [value] for name, value in described.items()},
        }


def folder_label(file: InputFile) -> str:
    return os.path.basename(os.path.dirname(file.name))


def by_split(files: list[InputFile], root: str) -> dict[str, list[InputFile]]:
    """Group files by a top folder such as train/ or test/, if all are in one."""
    tops = [_SPLITS.get(os.path.relpath(file.name, root).split(os.sep)[0].lower()) for file in files]
    if None in tops:
        return {"train": files}
    order = [name for name in ("train", "validation", "test") if name in tops]
    return {name: [file for file, top in zip(files, tops) if top == name] for name in order}
