"""From the arguments of `load_dataset` to rows: choose the reader, find the files, and run the job into the cache."""

from __future__ import annotations

import dataclasses
import importlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import pyarrow as pa

from arrowset.errors import ArgumentError, ArgumentTypeError, DatasetNotFoundError, SchemaError, one_of
from arrowset.pipeline.results import Execution, Result, run_jobs
from arrowset.sources import folders
from arrowset.sources.file_job import FileJob
from arrowset.sources.image_folder import METADATA_FILES, ImageFolder
from arrowset.sources.inputs import InputFile, find_files
from arrowset.sources.reader import Reader
from arrowset.store import cache
from arrowset.store.files import digest
from arrowset.store.locations import location_text
from arrowset.values.features import ClassLabel
from arrowset.values.formats import PLAIN
from arrowset.values.widen import widen
from arrowset.views.committing import Destination
from arrowset.views.concatenated import widened
from arrowset.views.reader import Reader as RowReader

FORMATS = {
    "json": "json_files.Json",
    "csv": "csv_files.Csv",
    "text": "text.Text",
    "parquet": "arrow_files.Parquet",
    "arrow": "arrow_files.Arrow",
    "hdf5": "hdf5_files.Hdf5",
    "numpy": "numpy_files.Numpy",
    "imagefolder": "image_folder.ImageFolder",
}
_OPTION_TYPES: dict[str, Any] = {"str": str, "int": int, "bool": bool, "None": type(None), "Sequence": list | tuple}
_TUNING = ("keep_in_memory", "writer_batch_size", "batch_size", "chunksize", "block_size", "use_threads", "low_memory")


def reader_class(name: str) -> type[Reader]:
    if name not in FORMATS:
        raise ArgumentError(
            f"{name!r} is not a format. The formats are {', '.join(FORMATS)}. For a dataset on the Hugging Face Hub, "
            f"name its files: load_dataset('parquet', data_files='hf://datasets/{name}/**/*.parquet'). For a saved "
            "folder, use load_from_disk."
        )
    module, _, cls = FORMATS[name].partition(".")
    return getattr(importlib.import_module(f"arrowset.sources.{module}"), cls)  # type: ignore[no-any-return]


def format_of(file: InputFile) -> str:
    """Return the format that a file's ending stands for; text if none does."""
    return next((name for name in FORMATS if file.extension in reader_class(name).endings), "text")


def reader_for(name: str, options: Mapping[str, Any]) -> Reader:
    cls = reader_class(name)
    known = [option.name for option in dataclasses.fields(cls) if not option.name.startswith("_")]
    if unknown := [option for option in options if option not in known and option not in _TUNING]:
        raise ArgumentTypeError(
            f"The format {name!r} has no option {unknown[0]!r}. Its options are {', '.join(known)}."
        )
    chosen = {option: value for option, value in options.items() if option in known}
    for option in dataclasses.fields(cls):
        allowed = [_OPTION_TYPES.get(kind, object) for kind in re.sub(r"\[.*\]", "", str(option.type)).split(" | ")]
        if option.name in chosen and not any(isinstance(chosen[option.name], kind) for kind in allowed):
            raise ArgumentTypeError(f"The option {option.name} must be {option.type}, not {chosen[option.name]!r}.")
    return cls(**chosen)


@dataclass(frozen=True)
class Loading:
    """The arguments of `load_dataset` that every format shares."""

    reader: Reader
    declared: Mapping[str, pa.Field]
    on_error: str
    source_column: str | None
    label_column: str | None
    storage_options: Mapping[str, Any]
    num_proc: int | None
    cache_dir: Any
    max_shard_bytes: int | None = None

    def __post_init__(self) -> None:
        one_of("on_error", self.on_error, ("raise", "skip"))

    def files(self, data_files: Any, data_dir: Any) -> dict[str, list[InputFile]]:
        """Return each split's files."""
        if data_files is None and data_dir is None:
            raise ArgumentError("Name the files to read with data_files=, or their folder with data_dir=.")
        is_images = isinstance(self.reader, ImageFolder)
        endings = (*self.reader.endings, *((".jsonl", ".csv", ".parquet") if is_images else ()))
        if data_files is None:
            found = find_files(data_dir, self.storage_options, endings)
            others = [file for file in found if is_images and file.extension not in self.reader.endings]
            splits = folders.by_split([file for file in found if file not in others], by_file_name=not is_images)
            return {name: [*files, *others] for name, files in splits.items()}
        patterns = data_files if isinstance(data_files, Mapping) else {"train": data_files}
        return {
            str(name): find_files(_under(data_dir, some), self.storage_options, endings)
            for name, some in patterns.items()
        }

    def results(self, files: Mapping[str, list[InputFile]], wanted: Sequence[str]) -> dict[str, Result]:
        """Read the wanted splits, or find them in the cache."""
        everywhere = [file for split in files.values() for file in split]
        results = {name: self._result(name, self._job(files[name], everywhere)) for name in wanted}
        schemas = [result.rows.schema for result in results.values()]
        text = {column.name: column for schema in schemas for column in schema if column.type == pa.string()}
        clashing = {
            c.name: text[c.name]
            for schema in schemas
            for c in schema
            if c.name in text and c.type not in (pa.string(), pa.null())
        }
        if clashing and self.reader.reads_any_column_as_text:
            return replace(self, declared={**self.declared, **clashing}).results(files, wanted)
        return _with_shared_types(results)

    def _result(self, name: str, job: FileJob) -> Result:
        folder = cache.kept_folder("files", digest(job.key(), self.max_shard_bytes), self.cache_dir)
        execution = Execution(f"Reading {name}", self.num_proc, None, True, Destination(folder), self.max_shard_bytes)
        result = run_jobs({"train": job}, execution)["train"]._replace(version=None)
        cache.touch(folder.location)
        names = result.rows.schema.names
        if result.rows.num_rows and (missing := [column for column in self.declared if column not in names]):
            raise ArgumentError(f"features= names {missing}, but the files have the columns {names}.")
        return result

    def _job(self, files: list[InputFile], everywhere: list[InputFile]) -> FileJob:
        reader, label = self.reader, self.label_column
        label_of: Callable[[InputFile], str | None] = attrgetter("stem")
        if isinstance(reader, ImageFolder):
            sidecars = [] if reader.drop_metadata else [f for f in files if os.path.basename(f.name) in METADATA_FILES]
            files, everywhere = ([f for f in some if f.extension in reader.endings] for some in (files, everywhere))
            if not files:
                raise DatasetNotFoundError(f"None of the files is an image ({', '.join(reader.endings)}).")
            label_of = folders.class_folder
            is_labelled = not sidecars and len(set(map(label_of, everywhere)) - {None}) > 1
            label = label or (
                "label" if (is_labelled if reader.drop_labels is None else not reader.drop_labels) else None
            )
            reader = replace(reader, _described=self._described(sidecars, everywhere)) if sidecars else reader
        root = os.path.dirname(os.path.commonprefix([file.name for file in everywhere]))  # noqa: RUF071  (URLs too.)
        names = [file.name[len(root) :].lstrip("/" + os.sep) for file in files]
        constants: dict[str, tuple[pa.Field, Sequence[object]]] = {}
        if label is not None:
            classes = ClassLabel(names=sorted(filter(None, set(map(label_of, everywhere)))))
            if classes.num_classes == 1 < len(everywhere) and not isinstance(reader, ImageFolder):
                raise ArgumentError(f"label_column would give one class: every file is named {classes.names[0]!r}.")
            constants[label] = self.declared.get(label, classes.field(label)), list(map(label_of, files))
        if self.source_column is not None:
            constants[self.source_column] = pa.field(self.source_column, pa.string()), names
        chosen = getattr(reader, "columns", None)
        partitions = {name: column for name, column in folders.partitions(files).items() if chosen is None}
        return FileJob(reader, files, names, self.declared, self.on_error == "skip", constants, partitions)

    def _described(self, sidecars: list[InputFile], images: list[InputFile]) -> dict[str, Any]:
        """Return the rows of metadata files, by the image that they name."""
        described: dict[str, list[Any]] = {}
        known = {image.name for image in images}
        for file in sidecars:
            plain = Loading(reader_for(format_of(file), {}), {}, "raise", None, None, {}, None, self.cache_dir)
            rows = plain.results({"metadata": [file]}, ["metadata"])["metadata"].rows
            if "file_name" not in rows.schema.names:
                raise file.error("it has no column 'file_name' to say which image each row is for.")
            for row in RowReader(rows, PLAIN).get_rows(slice(None)):
                name = f"{os.path.dirname(file.name)}/{str(row.pop('file_name')).removeprefix('./')}"
                if name not in known:
                    raise file.error(f"it has a row for {name}, which is not among the images.")
                described.setdefault(name, []).append(row)
        return described


def _under(folder: Any, patterns: Any) -> Any:
    if folder is None:
        return patterns
    patterns = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
    return [os.path.join(location_text(folder), pattern) for pattern in patterns]


def _with_shared_types(results: dict[str, Result]) -> dict[str, Result]:
    """Give a column one type in all splits, where one holds its values in all."""
    shared: dict[str, pa.Field] = {}
    for result in results.values():
        for column in result.rows.schema:
            with suppress(SchemaError):
                shared[column.name] = widen(shared.get(column.name, column), column)

    def fitted(column: pa.Field) -> pa.Field:
        with suppress(SchemaError):
            return widen(column, shared[column.name])
        return column

    for name, result in results.items():
        schema = pa.schema(map(fitted, result.rows.schema))
        if schema != result.rows.schema:
            with suppress(SchemaError):
                results[name] = result._replace(
                    rows=widened(result.rows, schema), fingerprint=digest(result.fingerprint, str(schema))
                )
    return results
