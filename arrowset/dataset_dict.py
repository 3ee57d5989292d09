"""The public `DatasetDict`: a dict of splits, with the verbs of `Dataset`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Unpack

from arrowset import writer
from arrowset.dataset import Dataset, computed
from arrowset.errors import ArgumentTypeError, ColumnNotFoundError, import_extra
from arrowset.pipeline.options import FilterOptions, MapOptions
from arrowset.store.locations import open_folder
from arrowset.views.columns import class_names
from arrowset.views.committing import Destination


def _on_each(method: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that calls a `Dataset` method on every split."""

    @wraps(method)
    def on_each(self: DatasetDict, *arguments: Any, **keywords: Any) -> Any:
        results = {name: method(dataset, *arguments, **keywords) for name, dataset in self._splits().items()}
        if all(isinstance(result, Dataset) for result in results.values()):
            return DatasetDict(results)
        return None if all(result is None for result in results.values()) else results

    return on_each


def _of_each(name: str) -> property:
    return property(lambda self: {split: getattr(ds, name) for split, ds in self.items()}, doc=f"`{name}`, by split.")


class DatasetDict(dict[str, Dataset]):
    """Datasets by split name. A verb applies to every split, and `save_to_disk` saves them in one commit."""

    num_rows, num_columns, shape = _of_each("num_rows"), _of_each("num_columns"), _of_each("shape")
    column_names, features, cache_files = _of_each("column_names"), _of_each("features"), _of_each("cache_files")

    with_format, set_format = _on_each(Dataset.with_format), _on_each(Dataset.set_format)
    with_transform, set_transform = _on_each(Dataset.with_transform), _on_each(Dataset.set_transform)
    reset_format, flatten_indices = _on_each(Dataset.reset_format), _on_each(Dataset.flatten_indices)
    select_columns, remove_columns = _on_each(Dataset.select_columns), _on_each(Dataset.remove_columns)
    rename_column, rename_columns = _on_each(Dataset.rename_column), _on_each(Dataset.rename_columns)
    cast, cast_column, unique = _on_each(Dataset.cast), _on_each(Dataset.cast_column), _on_each(Dataset.unique)
    shuffle, sort, pack = _on_each(Dataset.shuffle), _on_each(Dataset.sort), _on_each(Dataset.pack)
    select, skip, take = _on_each(Dataset.select), _on_each(Dataset.skip), _on_each(Dataset.take)
    repeat, shard, drop_duplicates = (
        _on_each(Dataset.repeat),
        _on_each(Dataset.shard),
        _on_each(Dataset.drop_duplicates),
    )

    def __missing__(self, key: Any) -> Dataset:
        raise ColumnNotFoundError(f"There is no split {key!r}. Choose one of {list(self)} first.")

    def __repr__(self) -> str:
        lines = [f"    {name}: {dataset!r}".replace("\n", "\n    ") for name, dataset in self.items()]
        return "\n".join(["DatasetDict({", *lines, "})"])

    def _splits(self) -> Mapping[str, Dataset]:
        for name, dataset in self.items():
            if not isinstance(name, str) or not isinstance(dataset, Dataset):
                raise ArgumentTypeError(
                    f"A DatasetDict maps names to Datasets, not {name!r} to {type(dataset).__name__}."
                )
        return self

    def map(self, function: Callable[..., Any] | None = None, **options: Unpack[MapOptions]) -> DatasetDict:
        """Map every split. With `output=`, all are committed together."""
        return DatasetDict(computed(self._splits(), "Map", function, options, "dict"))

    def filter(self, function: Callable[..., Any] | None = None, **options: Unpack[FilterOptions]) -> DatasetDict:
        """Filter every split. With `output=`, all are committed together."""
        return DatasetDict(computed(self._splits(), "Filter", function, options, "dict"))

    def class_encode_column(
        self, column: str, include_nulls: bool = False, *, names: Sequence[str] | None = None
    ) -> DatasetDict:
        """Turn a column into a `ClassLabel`, with one vocabulary for all splits."""
        if names is None:
            names = class_names([dataset._rows for dataset in self._splits().values()], column, include_nulls)
        return DatasetDict(
            {name: ds.class_encode_column(column, include_nulls, names=names) for name, ds in self.items()}
        )

    def save_to_disk(
        self,
        dataset_dict_path: Any,
        max_shard_size: int | str | None = None,
        num_shards: int | Mapping[str, int] | None = None,
        num_proc: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        *,
        mode: str = "overwrite",
        part: str | int | None = None,
    ) -> None:
        """Commit all splits as one new version. `num_shards` may be given by split."""
        counts = num_shards if isinstance(num_shards, Mapping) else dict.fromkeys(self, num_shards)
        views = {
            name: (ds._saved_view(), writer.sharding(max_shard_size, counts.get(name)))
            for name, ds in self._splits().items()
        }
        writer.save(views, Destination(open_folder(dataset_dict_path, storage_options), mode, "dict", part))

    def to_huggingface(self) -> Any:
        """Return a copy as a real `datasets.DatasetDict`."""
        return import_extra("datasets", "huggingface").DatasetDict(
            {name: ds.to_huggingface() for name, ds in self.items()}
        )
