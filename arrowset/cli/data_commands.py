"""Commands that make, show and export datasets. Each docstring is the command's help."""

from __future__ import annotations

import os
import shutil
import sys
import types
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import arrowset
from arrowset.cli.output import Said, counted, table
from arrowset.dataset import Dataset
from arrowset.dataset_dict import DatasetDict
from arrowset.errors import ArgumentError, whole_number
from arrowset.exports import display, to_files
from arrowset.exports.json_file import stored_values
from arrowset.sources.inputs import InputFile, find_files
from arrowset.sources.load import format_of, reader_for
from arrowset.store.files import format_size
from arrowset.store.locations import without_credentials
from arrowset.values.to_python import rows_of
from arrowset.views.rows import read
from arrowset.views.stored import stored_leaves


def storage(arguments: Namespace) -> dict[str, Any]:
    return {"storage_options": dict(arguments.storage_option) or None}


def _open(arguments: Namespace, path: Any = None) -> Any:
    return arrowset.load_from_disk(path or arguments.path, getattr(arguments, "version", None), **storage(arguments))


def _splits(loaded: Any) -> dict[str, Dataset]:
    return loaded if isinstance(loaded, DatasetDict) else {"train": loaded}


def _chosen(arguments: Namespace, must_choose: bool) -> Dataset:
    splits = DatasetDict(_splits(_open(arguments)))
    if not splits or (must_choose and arguments.split is None and len(splits) > 1):
        raise ArgumentError(f"Choose one of the splits {list(splits)} with --split.")
    dataset = splits[arguments.split or next(iter(splits))]
    return dataset.select_columns(arguments.columns) if arguments.columns else dataset


def _facts(dataset: Dataset) -> dict[str, Any]:
    sets = [leaf.shards for leaf in stored_leaves(dataset._rows)]
    return {
        "num_rows": len(dataset),
        "shards": sum(source.table.shards for shards in sets for source in shards.sources),
        "bytes": sum(shards.total_bytes for shards in sets),
        "fingerprint": dataset.fingerprint,
        "features": {name: repr(feature) for name, feature in dataset.features.items()},
    }


def _size(facts: dict[str, Any]) -> str:
    return f"{counted(facts['num_rows'], 'row')} in {counted(facts['shards'], 'shard')}, {format_size(facts['bytes'])}"


def _described(path: str, loaded: Any, with_columns: bool = False) -> Said:
    splits = _splits(loaded)
    facts, version = (
        {name: _facts(ds) for name, ds in splits.items()},
        next((ds.version for ds in splits.values()), None),
    )
    lines = [without_credentials(path) + f", version {version}" * (version is not None)]
    for name, split in facts.items():
        lines.append(f"{display.printable(name)}: " * isinstance(loaded, DatasetDict) + _size(split))
        if with_columns:
            features = [(column, display.shortened(feature, 100)) for column, feature in split["features"].items()]
            lines.append(f"\n{table(('column', 'feature'), features)}\n")
    text = ": ".join(lines) if len(lines) == 2 else "\n".join(lines).rstrip()
    return Said(text, {"path": without_credentials(path), "version": version, "splits": facts})


def _function(spec: str) -> Callable[..., Any]:
    """Run the user's file, and return the named function in a form that worker processes can receive."""
    import cloudpickle

    path, _, name = spec.rpartition(":")
    if not os.path.isfile(path):
        raise ArgumentError(f"--map needs FILE.py:FUNCTION, and {path or spec!r} is not a file followed by a name.")
    module = sys.modules["arrowset_map_file"] = types.ModuleType("arrowset_map_file")
    module.__file__ = os.path.abspath(path)
    sys.path.append(os.path.dirname(module.__file__))
    cloudpickle.register_pickle_by_value(module)
    with open(path, "rb") as file:
        exec(compile(file.read(), module.__file__, "exec", dont_inherit=True), vars(module))
    if not callable(function := getattr(module, name, None)):
        raise ArgumentError(f"{path} has no function {name!r}.")
    return function  # type: ignore[no-any-return]


def _format(arguments: Namespace) -> str:
    found = find_files(arguments.files, dict(arguments.storage_option))
    formats = {format_of(file) for file in {file.extension: file for file in found}.values()}
    if len(formats) > 1:
        raise ArgumentError(f"These files are of several formats, {sorted(formats)}. Choose one with --format.")
    return formats.pop()


def build(arguments: Namespace) -> Said:
    """Read files, map them if asked, and save a dataset."""
    a, function = arguments, arguments.map and _function(arguments.map)
    shared = {"num_proc": a.num_proc, "on_error": a.on_error, "max_shard_size": a.max_shard_size, **storage(a)}
    added = {"source_column": a.source_column, "label_column": a.label_column}
    reader_for(kind := a.format or _format(a), dict(a.option))
    dataset = arrowset.load_dataset(kind, data_files=a.files, split="train", **shared, **added, **dict(a.option))
    if function:
        batching = {"batched": a.batched, "batch_size": a.batch_size, "remove_columns": a.remove_columns}
        dataset = dataset.map(function, output=a.output, part=a.part, **batching, **shared)
    else:
        dataset = dataset.remove_columns(a.remove_columns) if a.remove_columns else dataset
        dataset.save_to_disk(a.output, part=a.part, **storage(a))
    if a.part is not None:
        return Said(f"Part {a.part}: {counted(len(dataset), 'row')}", {"part": a.part, "num_rows": len(dataset)})
    return _described(a.output, _open(a, a.output))


def info(arguments: Namespace) -> Said:
    """Show a dataset's size and columns."""
    return _described(arguments.path, _open(arguments), with_columns=True)


def head(arguments: Namespace) -> Said:
    """Show the first rows."""
    rows, count = _chosen(arguments, must_choose=False)._rows, whole_number("-n", arguments.rows)
    names, room = rows.schema.names, shutil.get_terminal_size((120, 0)).columns
    if arguments.json:
        return Said("", rows_of(names, map(stored_values, rows.schema, read(rows, range(min(count, rows.num_rows))))))
    cells = display.cells(rows, count, room)
    needs = sorted(max(map(len, column)) + 2 for column in zip(names, *cells))
    width = max(12, *((room - sum(needs[:at])) // (len(needs) - at) - 2 for at in range(len(needs))), 0)
    return Said(table(names, [[display.shortened(cell, width) for cell in row] for row in cells]), None)


def concat(arguments: Namespace) -> Said:
    """Save datasets end to end. Their shards are hard-linked where possible."""
    _open(arguments, arguments.paths).save_to_disk(arguments.output, **storage(arguments))
    return _described(arguments.output, _open(arguments, arguments.output))


def commit(arguments: Namespace) -> Said:
    """Make the parts in a folder one dataset."""
    keys = arguments.expected
    is_count = keys is not None and len(keys) == 1 and keys[0].isdecimal()
    arrowset.commit_parts(arguments.path, int(keys[0]) if is_count else keys, **storage(arguments))
    return _described(arguments.path, _open(arguments))


def shuffle(arguments: Namespace) -> Said:
    """Save a dataset in a shuffled order."""
    output, shuffled = arguments.output or arguments.path, _open(arguments).shuffle(arguments.seed)
    shuffled.save_to_disk(output, "256MB" if arguments.flatten else None, **storage(arguments))
    return _described(output, _open(arguments, output))


def export(arguments: Namespace) -> Said:
    """Write a dataset as Parquet, JSON Lines or CSV."""
    target = InputFile(arguments.output, 0, "")
    kind = arguments.format or format_of(target)
    if kind not in ("parquet", "json", "csv"):
        raise ArgumentError(
            f"The ending of {target.name} names no format. Use .parquet, .jsonl or .csv, or pass --format."
        )
    dataset, options = (
        _chosen(arguments, must_choose=True),
        {"sep": "\t"} if kind == "csv" and target.extension == ".tsv" else {},
    )
    size = to_files.export(kind, dataset._rows, arguments.output, dict(arguments.storage_option), **options)
    return Said(
        f"{target.name}: {counted(len(dataset), 'row')}, {format_size(size)}", {"num_rows": len(dataset), "bytes": size}
    )
