"""The public `Dataset`. Each method states its promise and hands over."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pyarrow as pa

from arrowset import writer
from arrowset.errors import ArgumentTypeError, whole_number
from arrowset.exports import display, to_files, to_memory
from arrowset.pipeline.filtering import FilterJob
from arrowset.pipeline.mapping import MapJob
from arrowset.pipeline.options import FilterOptions, MapOptions, names_of, only_tuning, parse
from arrowset.pipeline.progress import announce
from arrowset.pipeline.results import Result, run_jobs
from arrowset.sources import in_memory
from arrowset.store.files import checksum, digest
from arrowset.store.folder import MemoryFolder
from arrowset.store.locations import open_folder, split_at
from arrowset.store.manifest import DEFAULT_SPLIT
from arrowset.store.splits import schema_digest
from arrowset.values import stock_loader, types
from arrowset.values.features import ClassLabel, Features, declared_fields
from arrowset.values.formats import TABLE_FORMATS, Format
from arrowset.values.lazy import lazy
from arrowset.values.to_python import collector_paused
from arrowset.views import by_value, columns, train_test
from arrowset.views.committing import Destination, scope_of
from arrowset.views.indexed import even_part, indexed, sliced
from arrowset.views.indexes import Cycle, from_array
from arrowset.views.lazy_column import LazyColumn, TransformedColumn
from arrowset.views.packed import Packed, Packing
from arrowset.views.reader import Reader, record_batches, selection
from arrowset.views.rows import Rows, only
from arrowset.views.shuffled import Shuffled

if TYPE_CHECKING:
    from arrowset.dataset_dict import DatasetDict


class Dataset:
    """Rows of typed columns, read from memory-mapped shards. Methods return new datasets and leave this one as it is.

    Get one from `load_dataset`, `load_from_disk` or a `from_*` method.
    """

    _was_shuffled_unseeded = False

    def __init__(self, view: Result, form: Format | None = None) -> None:
        if not isinstance(view, Result):
            raise ArgumentTypeError("Make a Dataset with Dataset.from_dict, Dataset.from_arrow or the like.")
        self._view, self._rows, self._length = view, view.rows, view.rows.num_rows
        self._format = form or Format.restored(view.notes.get("format"))

    def __init_subclass__(cls) -> None:
        raise ArgumentTypeError("Bulk reads would bypass a subclass. Use with_transform, or wrap the Dataset.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._view, self._format)

    def _derived(self, rows: Rows, *recipe: Any, form: Format | None = None) -> Dataset:
        return Dataset(Result(rows, digest(self.fingerprint, *recipe), None, self._view.notes), form or self._format)

    def _with_columns(self, rows: Rows, *recipe: Any, names: Mapping[str, str] | None = None) -> Dataset:
        return self._derived(
            rows, *recipe, form=self._format.following(self._rows.schema.names, rows.schema.names, names)
        )

    # In

    @staticmethod
    def from_dict(mapping: Mapping[str, Any], features: Any = None) -> Dataset:
        """Make a dataset from columns: lists, NumPy arrays, tensors or Arrow arrays."""
        return Dataset(in_memory.from_batches([mapping], features))

    @staticmethod
    def from_list(mapping: Iterable[Mapping[str, Any]], features: Any = None) -> Dataset:
        """Make a dataset from row dicts. A row that lacks a column is null there."""
        return Dataset(in_memory.from_rows(mapping, features))

    @staticmethod
    def from_pandas(df: Any, features: Any = None, *, preserve_index: bool | None = None) -> Dataset:
        """Make a dataset from a DataFrame. Its index becomes columns, unless it only counts the rows."""
        return Dataset(in_memory.from_batches([in_memory.frame_columns(df, preserve_index)], features))

    @staticmethod
    def from_arrow(data: Any, features: Any = None) -> Dataset:
        """Make a dataset by streaming anything with `__arrow_c_stream__`: pyarrow, Polars, DuckDB."""
        return Dataset(in_memory.from_batches(in_memory.arrow_batches(data), features))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Mapping[str, Any]]],
        features: Any = None,
        cache_dir: Any = None,
        *,
        gen_kwargs: Mapping[str, Any] | None = None,
        num_proc: int | None = None,
        **tuning: Any,
    ) -> Dataset:
        """Make a dataset from the rows that a function yields. Workers share out the lists in `gen_kwargs`."""
        only_tuning("from_generator", tuning)
        return Dataset(in_memory.from_generator(generator, gen_kwargs or {}, features, num_proc, cache_dir))

    # Facts

    @property
    def num_rows(self) -> int:
        """The number of rows."""
        return self._length

    @property
    def num_columns(self) -> int:
        """The number of columns."""
        return len(self._rows.schema)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._length, self.num_columns

    @property
    def column_names(self) -> list[str]:
        """The names of the columns, in order."""
        return self._rows.schema.names  # type: ignore[no-any-return]

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema."""
        return self._rows.schema

    @property
    def features(self) -> Features:
        """A description of each column."""
        return Features.from_arrow_schema(self._rows.schema)

    @property
    def version(self) -> int | None:
        """The stored version that this is; None for a view or a temporary result."""
        return self._view.version

    @property
    def fingerprint(self) -> str:
        """A name for these rows in this order. Saving, moving and compacting keep it."""
        return self._view.fingerprint

    @property
    def cache_files(self) -> list[dict[str, str]]:
        """The shards and index tables behind this dataset, each as `{"filename": ...}`."""
        names = (folder.name(file.path) for folder, file in self._rows.files() if not isinstance(folder, MemoryFolder))
        return [{"filename": name} for name in dict.fromkeys(names)]

    @property
    def format(self) -> dict[str, Any]:
        """The arguments of `with_format` that are in force."""
        form = self._format
        shown = self.column_names if form.columns is None else list(form.columns)
        return {
            "type": form.type,
            "columns": shown,
            "output_all_columns": form.output_all_columns,
            "dtypes": dict(form.dtypes),
        }

    @property
    def num_skipped(self) -> int:
        """How many rows or lines `on_error="skip"` left out in the step that made this dataset."""
        return self._view.notes.get("num_skipped", 0)  # type: ignore[no-any-return]

    @property
    def skipped(self) -> list[dict[str, Any]]:
        """Where the first 10,000 of those were, and why."""
        return list(self._view.notes.get("skipped", ()))

    @property
    def dropped_tokens(self) -> int:
        """How many tokens `pack` was told to leave out."""
        return self._view.notes.get("dropped_tokens", 0)  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return display.summary(self._rows.schema, self._length, self._format)

    def _repr_html_(self) -> str:
        return display.html_preview(self._rows)

    # Read

    @lazy
    def _reader(self) -> Reader:
        return Reader(self._rows, self._format)

    def __getitem__(self, key: Any) -> Any:
        """A row for an integer; a dict of columns for a slice or indices; a lazy column for a name."""
        if type(key) is int and 0 <= key < self._length:
            return self._reader.row(key)
        if not isinstance(key, str):
            return self._reader.get(key)
        if self._format.transform is not None:
            return TransformedColumn(self._reader, key)
        column = LazyColumn(only(self._rows, key), self._format)
        return column[:] if self._format.type in TABLE_FORMATS else column

    def __getitems__(self, indices: Any) -> list[Any]:
        """A list of rows, from one gather. A torch `DataLoader` calls this by itself."""
        return self._reader.get_rows(indices, stock_loader.takes_whole_batch(sys._getframe(1)))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._reader.row_lists())

    def iter(self, batch_size: int, drop_last_batch: bool = False) -> Iterator[Any]:
        """Yield consecutive batches."""
        return self._reader.batches(whole_number("batch_size", batch_size, 1), drop_last_batch)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return record_batches(self._rows).__arrow_c_stream__(requested_schema)

    def set_format(
        self,
        type: str | None = None,
        columns: str | Sequence[str] | None = None,
        output_all_columns: bool = False,
        *,
        dtypes: Mapping[str, Any] | None = None,
        dtype: Any = None,
    ) -> None:
        """Like `with_format`, in place."""
        self._format = Format.checked(self._rows.schema, type, columns, output_all_columns, dtypes, dtype)
        vars(self).pop("_reader", None)

    def with_format(
        self,
        type: str | None = None,
        columns: str | Sequence[str] | None = None,
        output_all_columns: bool = False,
        *,
        dtypes: Mapping[str, Any] | None = None,
        dtype: Any = None,
    ) -> Dataset:
        """Read as Python values (None), "numpy", "torch", "arrow" or "pandas".

        Only `columns` are read, unless `output_all_columns` adds the others as Python values. `dtypes` converts the
        named columns, and `dtype` all that hold numbers.
        """
        return Dataset(self._view, Format.checked(self._rows.schema, type, columns, output_all_columns, dtypes, dtype))

    def reset_format(self) -> None:
        """Go back to Python values, in place."""
        self.set_format()

    def set_transform(
        self,
        transform: Callable[..., Any] | None,
        columns: str | Sequence[str] | None = None,
        output_all_columns: bool = False,
    ) -> None:
        """Like `with_transform`, in place."""
        self.set_format(None, columns, output_all_columns)
        self._format = replace(self._format, transform=transform)

    def with_transform(
        self,
        transform: Callable[..., Any] | None,
        columns: str | Sequence[str] | None = None,
        output_all_columns: bool = False,
    ) -> Dataset:
        """Pass each batch that is read, as a dict of lists, through `transform`."""
        return Dataset(
            self._view, replace(self.with_format(None, columns, output_all_columns)._format, transform=transform)
        )

    # Views

    def shuffle(self, seed: int | None = None, **tuning: Any) -> Dataset:
        """Return the same rows in an order fixed by `seed`, 0 by default. Only an index is written."""
        only_tuning("shuffle", tuning, "load_from_cache_file")
        if seed is None and self._was_shuffled_unseeded:
            warnings.warn("shuffle() without a seed gives the same order each time. Pass seed=epoch.", stacklevel=2)
        self._was_shuffled_unseeded |= seed is None
        seed = whole_number("seed", seed or 0, None)
        return self._derived(
            indexed(self._rows, Shuffled(self._length, seed)) if self._length else self._rows, "shuffle", seed
        )

    def select(self, indices: Any, **tuning: Any) -> Dataset:
        """Return the rows at `indices`, in that order."""
        only_tuning("select", tuning)
        chosen = selection(indices, self._length)
        if isinstance(chosen, int):
            raise ArgumentTypeError(f"select needs a list of indices, such as [{indices}] or range({indices}).")
        if isinstance(chosen, range):
            return self._derived(sliced(self._rows, chosen), "range", chosen.start, len(chosen), chosen.step)
        rows = indexed(self._rows, from_array(chosen, self._length))
        return self._derived(rows, "select", checksum(np.ascontiguousarray(chosen)))

    def skip(self, n: int) -> Dataset:
        """Return all but the first `n` rows."""
        return self.select(slice(whole_number("n", n), None))

    def take(self, n: int) -> Dataset:
        """Return the first `n` rows, or all if there are fewer."""
        return self.select(slice(whole_number("n", n)))

    def repeat(self, num_times: int) -> Dataset:
        """Return the rows `num_times` over."""
        length = self._length * max(0, whole_number("num_times", num_times, None))
        return self._derived(indexed(self._rows, Cycle(length, self._length)), "repeat", length)

    def shard(self, num_shards: int, index: int, contiguous: bool = True, **tuning: Any) -> Dataset:
        """Return one of `num_shards` parts: a run of rows or, if not `contiguous`, every `num_shards`-th row."""
        only_tuning("shard", tuning)
        start, stop = even_part(self._length, num_shards, index)
        return self.select(range(start, stop) if contiguous else range(index, self._length, num_shards))

    def split_dataset_by_node(self, *, world_size: int, rank: int) -> Dataset:
        """Return this rank's run of rows. The remainder is kept, so parts may differ by one row."""
        return self.shard(world_size, rank)

    def sort(
        self,
        column_names: str | Sequence[str],
        reverse: bool | Sequence[bool] = False,
        null_placement: str = "at_end",
        **tuning: Any,
    ) -> Dataset:
        """Return the rows ordered by columns. Equal rows keep their order."""
        only_tuning("sort", tuning, "load_from_cache_file")
        names = names_of(column_names)
        reverse = list(map(bool, reverse)) if isinstance(reverse, Iterable) else bool(reverse)
        return self._derived(
            by_value.sorted_by(self._rows, names, reverse, null_placement), "sort", names, reverse, null_placement
        )

    def drop_duplicates(self, columns: str | Sequence[str] | None = None) -> Dataset:
        """Return the first row of each set that is equal in `columns`, or in all columns."""
        names = self.column_names if columns is None else names_of(columns)
        return self._derived(by_value.without_duplicates(self._rows, names), "drop_duplicates", names)

    def train_test_split(
        self,
        test_size: float | None = None,
        train_size: float | None = None,
        shuffle: bool = True,
        stratify_by_column: str | None = None,
        seed: int | None = None,
        **tuning: Any,
    ) -> DatasetDict:
        """Return "train" and "test" splits. A size is a number of rows or a share; test_size defaults to 0.25."""
        from arrowset.dataset_dict import DatasetDict

        only_tuning("train_test_split", tuning, "load_from_cache_file")
        seed = whole_number("seed", seed or 0, None) if shuffle else None
        recipe = train_test.split_sizes(self._length, train_size, test_size), seed, stratify_by_column
        halves = zip(("train", "test"), train_test.train_and_test(self._rows, *recipe))
        return DatasetDict({name: self._derived(rows, name, *recipe) for name, rows in halves})

    def select_columns(self, column_names: str | Sequence[str]) -> Dataset:
        """Return only these columns, in this order."""
        types.require_distinct(names := names_of(column_names))
        return self._with_columns(only(self._rows, names), "columns", names)

    def remove_columns(self, column_names: str | Sequence[str]) -> Dataset:
        """Return all columns but these."""
        rows = columns.without(self._rows, names_of(column_names))
        return self._with_columns(rows, "columns", rows.schema.names)

    def rename_column(self, original_column_name: str, new_column_name: str) -> Dataset:
        """Return the dataset with one column renamed."""
        return self.rename_columns({original_column_name: new_column_name})

    def rename_columns(self, column_mapping: Mapping[str, str]) -> Dataset:
        """Return the dataset with columns renamed, from old name to new."""
        rows = columns.renamed(self._rows, column_mapping)
        return self._with_columns(rows, "rename", rows.schema.names, names=column_mapping)

    def pack(
        self,
        columns: str | Sequence[str],
        length: int,
        strategy: str = "concat",
        *,
        separator: Any = None,
        overlong: str | None = None,
        pad: Any = None,
        drop_last: bool = False,
        position_ids: bool = False,
    ) -> Dataset:
        """Return token lists packed into rows of `length`, with no token copied.

        "concat" joins all rows and cuts them; the last pack is short unless you `pad` it or `drop_last`. "best_fit"
        keeps each row whole; a longer row is an error unless `overlong` is "split", "truncate" or "drop". `separator`
        follows each row. It and `pad` are a number, or one for each column. `dropped_tokens` counts what is left out.
        """
        packing = Packing(names_of(columns), length, strategy, separator, overlong, pad, drop_last, position_ids)
        rows = Packed(self._rows, packing)
        if rows.plan.dropped:
            announce(f"pack left out {rows.plan.dropped:,} tokens.")
        packed = self._with_columns(rows, "pack", rows.recipe)
        return Dataset(packed._view._replace(notes={"dropped_tokens": rows.plan.dropped}), packed._format)

    # Compute

    def map(self, function: Callable[..., Any] | None = None, **options: Unpack[MapOptions]) -> Dataset:
        """Return the rows updated with the dicts that `function` returns. Only new columns are written.

        With `batched=True` the function gets a dict of `batch_size` rows' columns, and may return any number of rows.
        The result is temporary, unless `output=` names a folder or `load_from_cache_file=True` keeps it in the cache.
        Either resumes after a crash, and is reused while the input, the code and the arguments stay the same.
        `num_proc` sets the worker processes. docs/api.md lists every option.
        """
        return computed({DEFAULT_SPLIT: self}, "Map", function, options, "dataset")[DEFAULT_SPLIT]

    def filter(self, function: Callable[..., Any] | None = None, **options: Unpack[FilterOptions]) -> Dataset:
        """Return the rows for which `function` is true. Only an index is written. The options are those of `map`."""
        return computed({DEFAULT_SPLIT: self}, "Filter", function, options, "dataset")[DEFAULT_SPLIT]

    def add_column(self, name: str, column: Any, *, feature: Any = None) -> Dataset:
        """Return the dataset with one more column."""
        declared = declared_fields(None if feature is None else {name: feature})
        rows, fingerprint = columns.with_column(self._rows, name, column, declared)
        return self._with_columns(rows, "add_column", fingerprint)

    def cast(self, features: Any, **tuning: Any) -> Dataset:
        """Return the dataset with new features for some or all columns. A value that does not fit is an error."""
        only_tuning("cast", tuning, "batch_size", "num_proc", "load_from_cache_file")
        rows = columns.retyped(self._rows, declared_fields(features))
        return self._derived(rows, "cast", schema_digest(rows.schema))

    def cast_column(self, column: str, feature: Any) -> Dataset:
        """Return the dataset with a new feature for one column."""
        return self.cast({column: feature})

    def unique(self, column: str) -> list[Any]:
        """Return a column's distinct values, in order of first appearance."""
        return by_value.unique_values(self._rows, column)

    def class_encode_column(
        self, column: str, include_nulls: bool = False, *, names: Sequence[str] | None = None
    ) -> Dataset:
        """Return the dataset with a column as a `ClassLabel`, of `names` or else of its sorted values."""
        label = ClassLabel(names=columns.class_names([self._rows], column, include_nulls) if names is None else names)
        rows = columns.class_encoded(self._rows, column, label, include_nulls)
        return self._derived(rows, "class_encode", column, label.names, include_nulls)

    def flatten_indices(self, **tuning: Any) -> Dataset:
        """Return the same rows, rewritten in their order, so that reading them in order is sequential."""
        only_tuning("flatten_indices", tuning, "num_proc")
        return Dataset(self._view._replace(rows=columns.flattened(self._rows), version=None), self._format)

    # Out

    def save_to_disk(
        self,
        dataset_path: Any,
        max_shard_size: int | str | None = None,
        num_shards: int | None = None,
        num_proc: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
        *,
        mode: str = "overwrite",
        split: str | None = None,
        part: str | int | None = None,
    ) -> None:
        """Commit this dataset as a new version of a folder or URL, which may be its own.

        Shards that it keeps whole are hard-linked, unless a size or a number of shards is asked for. Nothing that it
        dropped is saved. `mode`, `split` and `part` are as for `Writer`.
        """
        if split is None and part is None and (found := split_at(dataset_path, storage_options)):
            dataset_path, split = found
        scope, name = scope_of(split)
        destination = Destination(open_folder(dataset_path, storage_options), mode, scope, part)
        writer.save({name: (self._saved_view(), writer.sharding(max_shard_size, num_shards))}, destination)

    def _saved_view(self) -> Result:
        notes = {**self._view.notes, "format": self._format.stored()}
        return self._view._replace(notes={name: note for name, note in notes.items() if note})

    def to_parquet(
        self, path_or_buf: Any, batch_size: int | None = None, storage_options: Any = None, **options: Any
    ) -> int:
        """Write a Parquet file, whole or not at all, and return its size. `options` go to pyarrow's writer."""
        return to_files.export("parquet", self._rows, path_or_buf, storage_options, batch_size=batch_size, **options)

    def to_json(self, path_or_buf: Any, *, storage_options: Any = None, **options: Any) -> int:
        """Write JSON Lines, or one array with `lines=False`, whole or not at all, and return its size."""
        return to_files.export("json", self._rows, path_or_buf, storage_options, **options)

    def to_csv(self, path_or_buf: Any, *, storage_options: Any = None, **options: Any) -> int:
        """Write a CSV file, whole or not at all, and return its size. Options: `sep`, `header`, `escape_formulas`."""
        return to_files.export("csv", self._rows, path_or_buf, storage_options, **options)

    def to_pandas(self, batch_size: int | None = None, batched: bool = False) -> Any:
        """Return a DataFrame or, if `batched`, an iterator of them."""
        frames = self.with_format("pandas")
        return frames.iter(batch_size or 1000) if batched else frames[:]

    def to_polars(self, batch_size: int | None = None, batched: bool = False) -> Any:
        """Return a Polars DataFrame or, if `batched`, an iterator of them."""
        tables = self.with_format("arrow")
        return map(to_memory.to_polars, tables.iter(batch_size or 1000)) if batched else to_memory.to_polars(tables[:])

    def to_dict(self, batch_size: int | None = None, batched: bool = False) -> Any:
        """Return a dict of lists or, if `batched`, an iterator of them."""
        return self.with_format().iter(batch_size or 1000) if batched else self.with_format()[:]

    def to_list(self) -> list[dict[str, Any]]:
        """Return a list of row dicts."""
        with collector_paused():
            return list(self.with_format())

    def to_huggingface(self) -> Any:
        """Return a copy as a real `datasets.Dataset`, for libraries that insist on one. It ends with this process."""
        return to_memory.to_huggingface(self._rows, self.fingerprint)


def computed(
    datasets: Mapping[str, Dataset],
    verb: str,
    function: Callable[..., Any] | None,
    options: Mapping[str, Any],
    scope: str,
) -> dict[str, Dataset]:
    """Run `map` or `filter` on each split."""
    if function is None:
        function = (lambda row, *_: row) if verb == "Map" else None
    call, execution = parse(verb, function, options, scope)  # type: ignore[arg-type]
    job = MapJob if verb == "Map" else FilterJob
    results = run_jobs(
        {name: job(ds._rows, ds.fingerprint, ds._format, call) for name, ds in datasets.items()}, execution
    )
    return {
        name: Dataset(results[name], ds._format.following(ds.column_names, results[name].rows.schema.names))
        for name, ds in datasets.items()
    }
