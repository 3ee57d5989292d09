"""What the names of files and folders say: splits, classes and Hive partitions."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from arrowset.errors import ArgumentError
from arrowset.sources.inputs import InputFile

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("validation", "valid", "val", "dev"), "validation")


def _split_of(file: InputFile, by_file_name: bool) -> str | None:
    *folders, name = file.parts
    words = [*folders, *(re.split(r"[-._ \d]+", name) if by_file_name else ())]
    return next((_SPLITS[word.lower()] for word in words if word.lower() in _SPLITS), None)


def by_split(files: list[InputFile], by_file_name: bool) -> dict[str, list[InputFile]]:
    """Group files by a folder such as train/, or a name such as test-00001.csv."""
    names = [_split_of(file, by_file_name) for file in files]
    if not any(names):
        return {"train": files}
    if None in names:
        raise ArgumentError(
            f"Some files are in a split such as train or test, but {files[names.index(None)].name} is in none. "
            "Name each split's files with data_files={...}."
        )
    order = [name for name in ("train", "validation", "test") if name in names]
    return {name: [file for file, found in zip(files, names) if found == name] for name in order}


def class_folder(file: InputFile) -> str | None:
    """The folder that a file is in, unless that is a split's."""
    name = os.path.basename(os.path.dirname(file.name))
    return None if name.lower() in _SPLITS else name


def partitions(files: Sequence[InputFile]) -> dict[str, tuple[pa.Field, Sequence[Any]]]:
    """Return the columns that folders such as year=2026/ stand for, with each file's value."""
    pairs = [dict(part.split("=", 1) for part in file.parts[:-1] if re.fullmatch(r"\w+=.*", part)) for file in files]
    columns: dict[str, tuple[pa.Field, Sequence[Any]]] = {}
    for name in dict.fromkeys(name for found in pairs for name in found):
        texts = [
            None if (text := found.get(name)) in (None, "__HIVE_DEFAULT_PARTITION__") else unquote(text or "")
            for found in pairs
        ]
        if all(text is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
            columns[name] = pa.field(name, pa.int64()), [text and int(text) for text in texts]
        else:
            columns[name] = pa.field(name, pa.string()), texts
    return columns
