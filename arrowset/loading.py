"""Open saved datasets, and read files into new ones."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from arrowset.combining import concatenate_datasets
from arrowset.dataset import Dataset
from arrowset.dataset_dict import DatasetDict
from arrowset.errors import ArgumentError, DatasetNotFoundError, one_of
from arrowset.pipeline.results import opened
from arrowset.sources import huggingface_folder
from arrowset.store import files, versions
from arrowset.store.locations import is_url, location_text, open_folder, split_at, without_credentials
from arrowset.store.parts import natural_order
from arrowset.values.features import declared_fields


def load_from_disk(
    dataset_path: Any,
    version: int | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: Any = None,
    *,
    stage: bool = False,
    keep_in_memory: bool | None = None,
) -> Any:
    """Open a `Dataset` or a `DatasetDict` that arrowset or `datasets` saved. No shard is opened.

    The path may be a URL. A list or a glob of them is concatenated. `version` is a number or a tag. With `stage=True`
    shards are copied to the cache as they are read, for filesystems where memory-mapping is slow.
    """
    patterns = list(map(location_text, dataset_path if isinstance(dataset_path, list | tuple) else [dataset_path]))
    locations = [location for pattern in patterns for location in _expanded(pattern, storage_options)]
    found: dict[str, Any] = {}
    foreign = {}
    for location in locations:
        folder = open_folder(location, storage_options, cache_dir, stage)
        try:
            manifest = versions.resolve(folder, version)
        except DatasetNotFoundError:
            if not (folder.exists(huggingface_folder.STATE) or folder.exists(huggingface_folder.SPLITS)):
                if (split := split_at(location, storage_options)) is None:
                    raise
                found[location] = load_from_disk(split[0], version, storage_options, cache_dir, stage=stage)[split[1]]
                continue
            if version is not None or stage:
                raise ArgumentError(
                    f"{folder.location} was saved by `datasets`, so it has no versions and cannot be staged. Save it "
                    "with arrowset once to get those."
                ) from None
            is_here = not folder.is_remote
            foreign[location] = (
                folder.location if is_here else huggingface_folder.downloaded(location, storage_options, cache_dir)
            )
        else:
            splits = {name: Dataset(view) for name, view in opened(folder, manifest).items()}
            found[location] = DatasetDict(splits) if manifest.is_dict else splits.popitem()[1]
    found |= _saved_by_datasets(foreign, cache_dir) if foreign else {}
    return _joined([found[location] for location in locations])


def _expanded(pattern: str, storage_options: Mapping[str, Any] | None) -> list[str]:
    if not any(mark in without_credentials(pattern) for mark in "*?[") or os.path.isdir(pattern):
        return [pattern]
    if is_url(pattern):
        from arrowset.store.remote import Remote

        matches = Remote(pattern, storage_options or {}).folders()
    else:
        import glob

        matches = glob.glob(os.path.join(pattern, ""), recursive=True)
    if not matches:
        raise DatasetNotFoundError(f"No folder matches {without_credentials(pattern)}.")
    return sorted(matches, key=natural_order)


def _saved_by_datasets(paths: Mapping[str, str], cache_dir: Any) -> dict[str, Any]:
    layouts = {location: huggingface_folder.split_folders(path) for location, path in paths.items()}
    folders = [folder for location, splits in layouts.items() for folder in (splits or {"": paths[location]}).values()]
    datasets = map(Dataset, huggingface_folder.open_folders(folders, cache_dir))
    return {
        location: DatasetDict({name: next(datasets) for name in splits}) if splits else next(datasets)
        for location, splits in layouts.items()
    }


def _joined(parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, DatasetDict) for part in parts):
        return concatenate_datasets(parts)
    if not all(isinstance(part, DatasetDict) for part in parts):
        raise ArgumentError("Some of these folders hold one dataset and some hold splits. Open the two kinds apart.")
    names = dict.fromkeys(name for part in parts for name in part)
    return DatasetDict({name: concatenate_datasets([part[name] for part in parts if name in part]) for name in names})


def load_dataset(
    path: str,
    name: None = None,
    *,
    data_files: Any = None,
    data_dir: Any = None,
    split: str | Sequence[str] | None = None,
    features: Any = None,
    cache_dir: Any = None,
    num_proc: int | None = None,
    source_column: str | None = None,
    label_column: str | None = None,
    on_error: str = "raise",
    storage_options: Mapping[str, Any] | None = None,
    max_shard_size: int | str | None = None,
    **options: Any,
) -> Any:
    """Read files into a `DatasetDict`, or into a `Dataset` for a `split` such as "train" or "train[:5%]".

    `path` is the format: json, csv, text, parquet, arrow, hdf5, numpy or imagefolder. `data_files` is paths, globs or
    URLs, or a dict of them by split. `source_column` adds each row's file name, and `label_column` adds it as a class.
    The result is cached until a file or an option changes. docs/files.md lists each format's options.
    """
    from arrowset.sources.load import Loading, reader_for
    from arrowset.sources.split_names import portions

    split = split if split is None or isinstance(split, list | tuple) else str(split)  # Such as datasets.Split.TRAIN.
    size = None if max_shard_size is None else files.parse_size(max_shard_size)
    reader, declared = reader_for(path, options), declared_fields(features)
    one_of("A configuration name", name, (None,))
    loading = Loading(
        reader, declared, on_error, source_column, label_column, storage_options or {}, num_proc, cache_dir, size
    )
    found = loading.files(data_files, data_dir)
    asked = [portions(text, list(found)) for text in ([split] if isinstance(split, str) else split or [])]
    names = list(dict.fromkeys(portion.name for some in asked for portion in some)) if asked else list(found)
    splits = DatasetDict({name: Dataset(view) for name, view in loading.results(found, names).items()})

    def cut(name: str, rows: slice) -> Dataset:
        return splits[name] if rows == slice(None) else splits[name].select(rows)

    chosen = [
        concatenate_datasets([cut(part.name, part.rows(len(splits[part.name]))) for part in some]) for some in asked
    ]
    return splits if split is None else chosen[0] if isinstance(split, str) else chosen
