"""Every public call beside `datasets`: on each kind of view, in each format, at two sizes, and on untuned shapes."""

import glob
import importlib
import os
import pickle
import shutil
import statistics
import subprocess
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import count

import data
import numpy as np
import pyarrow as pa
from data import ROWS, WORK
from measuring import duration, installed, timed, times, warm

import arrowset

FORMATS = (None, "numpy", "torch", "arrow", "pandas")
OUT = WORK / "sweep-output"
PER_ROW_LIMIT = 50_000  # Calls that make Python values of every row run on this many, or `datasets` would take hours.
seeds = count(1)


def shape(name, rows):
    random = np.random.default_rng(0)
    ids, short = np.arange(rows), random.integers(1, 16, rows)
    some_null = partial(pa.array, mask=random.random(rows) < 0.2)
    columns = {
        "narrow": lambda: {
            "id": ids,
            "label": random.integers(0, 10, rows),
            "text": data.texts(random, 3 * short),
            "tokens": data.lists(random.integers(0, 50_000, short.sum(), "i4"), short),
        },
        "100 columns": lambda: {f"c{number}": random.random(rows) if number % 2 else ids for number in range(100)},
        "nulls": lambda: {
            "id": some_null(ids),
            "text": some_null(np.array(data.texts(random, 9 * short).to_pylist(), object)),
            "tokens": pa.array([None if n % 5 == 0 else [1] * n for n in short.tolist()]),
        },
        "nested structs": lambda: {
            "doc": pa.array([{"n": n, "spans": [{"at": n, "tag": "word"}] * (n % 4)} for n in short.tolist()])
        },
        "150 kB images": lambda: {"image": pa.array([random.bytes(150_000) for _ in ids])},
    }
    return pa.table(columns[name]())


@data.kept
def swept(path, library, name, rows):
    (arrowset.Dataset.from_arrow if library == "arrowset" else data.in_datasets)(shape(name, rows)).save_to_disk(
        path, num_shards=4
    )


VIEWS = {
    "plain": lambda lib, ds: ds,
    "shuffled": lambda lib, ds: ds.shuffle(seed=0),
    "concatenated": lambda lib, ds: lib.concatenate_datasets([ds.shard(2, 1), ds.shard(2, 0)]),
    "zipped": lambda lib, ds: lib.concatenate_datasets(
        [ds.select_columns(["id", "text"]), ds.remove_columns(["id", "text"])], axis=1
    ),
    "mixed": lambda lib, ds: lib.interleave_datasets([ds.shard(2, 0), ds.shard(2, 1)]),
    "`datasets` folder": lambda lib, ds: ds,
}
AGAIN = {"load_from_cache_file": False}


def picks(dataset, size):
    return np.random.randint(0, len(dataset), size).tolist()


READS = {
    "row": lambda ds: ds[picks(ds, 1)[0]],
    "batch of 8": lambda ds: ds[picks(ds, 8)],
    "batch of 4,096": lambda ds: ds[picks(ds, min(4096, len(ds) // 2))],
    "slice of 256": lambda ds: ds[(start := picks(ds, 1)[0] // 2) : start + 256],
}
WHOLE = {
    "column item": lambda lib, ds: ds["id"][len(ds) // 2],
    "pickle": lambda lib, ds: pickle.loads(pickle.dumps(ds))[0],
    "repr, features": lambda lib, ds: (repr(ds), ds.features),
    "shuffle": lambda lib, ds: ds.shuffle(seed=next(seeds), **AGAIN),
    "select": lambda lib, ds: ds.select(np.random.randint(0, len(ds), len(ds) // 10)),
    "skip, take, shard": lambda lib, ds: ds.skip(3).take(len(ds) // 2).shard(4, 1),
    "repeat": lambda lib, ds: ds.repeat(2),
    "rename, remove columns": lambda lib, ds: ds.rename_column("id", "n").remove_columns("text"),
    "concatenate_datasets": lambda lib, ds: lib.concatenate_datasets([ds, ds]),
    "train_test_split": lambda lib, ds: ds.train_test_split(0.1, seed=next(seeds), **AGAIN),
}
BY_COLUMN = {
    "sort": lambda lib, ds: ds.sort("label", **AGAIN),
    "unique": lambda lib, ds: ds.unique("label"),
    "add_column": lambda lib, ds: ds.add_column("new", np.arange(len(ds))),
    "cast_column": lambda lib, ds: ds.cast_column("label", lib.Value("int8")),
    "interleave_datasets": lambda lib, ds: lib.interleave_datasets([ds, ds], [0.3, 0.7], seed=next(seeds)),
    "flatten_indices": lambda lib, ds: ds.flatten_indices(),
    "save_to_disk": lambda lib, ds: ds.save_to_disk(OUT / str(next(seeds))),
    "to_parquet": lambda lib, ds: ds.to_parquet(OUT / "rows.parquet"),
    "to_pandas": lambda lib, ds: ds.to_pandas(),
    "to_polars": lambda lib, ds: ds.to_polars(),
}
PER_ROW = {
    "iterate": lambda lib, ds: deque(ds, 0),
    "iter(100)": lambda lib, ds: deque(ds.iter(100), 0),
    "column": lambda lib, ds: list(ds["text"]),
    "to_dict": lambda lib, ds: ds.to_dict(),
    "to_list": lambda lib, ds: ds.to_list(),
    "to_json": lambda lib, ds: ds.to_json(OUT / "rows.jsonl"),
    "to_csv": lambda lib, ds: ds.remove_columns("tokens").to_csv(OUT / "rows.csv"),
    "map": lambda lib, ds: ds.map(lambda row: {"n": len(row["tokens"])}, **AGAIN),
    "map, batched": lambda lib, ds: ds.map(
        lambda batch: {"text": [text.upper() for text in batch["text"]]}, batched=True, **AGAIN
    ),
    "map, NumPy": lambda lib, ds: ds.with_format("numpy").map(
        lambda batch: {"n": batch["id"] + 1}, batched=True, **AGAIN
    ),
    "filter": lambda lib, ds: ds.filter(lambda row: row["label"] > 4, **AGAIN),
    "filter, batched": lambda lib, ds: ds.filter(
        lambda batch: [label > 4 for label in batch["label"]], batched=True, **AGAIN
    ),
    "class_encode_column": lambda lib, ds: ds.class_encode_column("label"),
}
ONLY_OURS = {
    "pack": lambda ds: ds.pack("tokens", 64),
    "pack, best fit": lambda ds: ds.pack("tokens", 64, "best_fit"),
    "drop_duplicates": lambda ds: ds.drop_duplicates("text"),
    "stratified split": lambda ds: ds.train_test_split(0.1, stratify_by_column="label"),
    "to_huggingface": lambda ds: ds.to_huggingface(),
    "Loader, first padded batch": lambda ds: next(
        iter(arrowset.Loader(ds, 32, shuffle=True, pad={"tokens": 0}, group_by_length="tokens"))
    ),
}


def typical(call):
    """The median of as many calls as fit a few hundredths of a second. A slow call runs once."""
    seconds = [timed(call)[0]]
    while sum(seconds) < 0.03 or (len(seconds) < 3 and sum(seconds) < 0.5):
        seconds.append(timed(call)[0])
    return statistics.median(seconds[1:] or seconds)


def opened(name, rows, view="plain"):
    """The same view in each library."""
    libraries = [importlib.import_module(library) for library in ("arrowset", "datasets") if installed(library)]
    paths = [swept("datasets" if view == "`datasets` folder" else lib.__name__, name, rows) for lib in libraries]
    warm(*paths)
    return [(lib, VIEWS[view](lib, lib.load_from_disk(path))) for lib, path in zip(libraries, paths)]


def read_cases(where, pairs):
    pairs[0][1].with_format("arrow")[::200]  # Touch every record batch, as `datasets` did when it opened.
    for form in FORMATS:
        for name, read in READS.items():
            yield f"{name}, {form or 'Python'}", where, [partial(read, ds.with_format(form)) for _, ds in pairs]


def view_cases(rows):
    for view in VIEWS:
        pairs = opened("narrow", rows, view)
        yield from read_cases(f"{view}, {rows:,} rows", pairs)
        # `datasets` first rewrites a shuffled or mixed view for these, at minutes for ten million rows.
        by_column = rows if view in ("plain", "`datasets` folder") else min(rows, PER_ROW_LIMIT)
        for calls, size in [(WHOLE, rows), (BY_COLUMN, by_column), (PER_ROW, min(rows, PER_ROW_LIMIT))]:
            some = pairs if size == rows else opened("narrow", size, view)
            for name, call in calls.items():
                yield name, f"{view}, {size:,} rows", [partial(call, *pair) for pair in some]
    ours = opened("narrow", rows)[0][1]
    yield from read_cases(f"packed, {rows:,} rows", [(arrowset, ours.pack("tokens", 64))])
    for name, call in ONLY_OURS.items():
        yield name, f"plain, {rows:,} rows", [partial(call, ours)]


def making_cases(rows):
    table, libraries = shape("narrow", rows), [lib for lib, _ in opened("narrow", 1000)]
    columns, listed, frame, where = table.to_pydict(), table.to_pylist(), table.to_pandas(), f"{rows:,} rows"
    yield "from_dict", where, [partial(lib.Dataset.from_dict, columns) for lib in libraries]
    yield "from_list", where, [partial(lib.Dataset.from_list, listed) for lib in libraries]
    yield "from_pandas", where, [partial(lib.Dataset.from_pandas, frame) for lib in libraries]

    def generating(lib):
        return lib.Dataset.from_generator(lambda n: iter(listed), gen_kwargs={"n": next(seeds)}, cache_dir=str(OUT))

    def load(lib, kind):
        return lib.load_dataset(kind, data_files=str(OUT / f"input.{kind}"), cache_dir=str(OUT / str(next(seeds))))

    yield "from_generator", where, [partial(generating, lib) for lib in libraries]
    yield (
        "load_from_disk",
        where,
        [partial(lib.load_from_disk, swept(lib.__name__, "narrow", rows)) for lib in libraries],
    )
    for kind, export in [("json", "json"), ("csv", "csv"), ("parquet", "parquet"), ("text", "json")]:
        getattr(arrowset.Dataset.from_arrow(table), f"to_{export}")(OUT / f"input.{kind}")
        yield f"load_dataset, {kind}", where, [partial(load, lib, kind) for lib in libraries]


def command_cases(rows):
    path, copy = swept("arrowset", "narrow", rows), OUT / "copy"
    lines = [
        f"concat {path} -o {copy}",
        f"info {path}",
        f"head {path}",
        f"verify {path}",
        f"shuffle {copy}",
        f"history {copy}",
    ]
    for line in [
        *lines,
        f"compact {copy}",
        f"vacuum {copy}",
        f"export {path} -o {OUT}/rows.parquet",
        f"build {OUT}/rows.parquet -o {copy}",
    ]:
        command = [sys.executable, "-m", "arrowset", *line.split()]
        yield f"`arrowset {line.split()[0]}`", f"{rows:,} rows", [partial(subprocess.check_output, command)]


def cases():
    for rows in (1000, 10 * ROWS):
        yield from view_cases(rows)
        yield from making_cases(min(rows, PER_ROW_LIMIT))
        yield from command_cases(rows)
    for name, rows in [
        ("100 columns", 50_000),
        ("nulls", 100_000),
        ("nested structs", 100_000),
        ("150 kB images", 2000),
    ]:
        yield from read_cases(name, opened(name, rows))


def sweep():
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    compared = []
    if installed("datasets"):
        importlib.import_module("datasets").disable_caching()  # Or a repeated call would only look its result up.
    yield "| Call | On | arrowset | datasets | Ratio |\n|---|---|---|---|---|"
    for name, where, calls in cases():
        ours, theirs = typical(calls[0]), []
        with suppress(AttributeError, TypeError):  # `datasets` fails on some nulls in the array formats.
            theirs = list(map(typical, calls[1:]))
        compared += [(theirs[0] / ours, ours)] if theirs else []
        yield f"| {name} | {where} | {duration(ours)} | " + (
            f"{duration(theirs[0])} | {times(theirs[0] / ours)} |" if theirs else "| |"
        )
    shutil.rmtree(OUT)
    for cached in glob.glob(f"{WORK}/swept-datasets-*/cache-*"):
        os.unlink(cached)
    if compared:
        slower, short = (
            sum(ratio < 1 for ratio, _ in compared),
            sum(1 <= ratio < 2 and ours > 1e-3 for ratio, ours in compared),
        )
        yield (
            f"\n{len(compared)} comparisons, with a median of {times(statistics.median(r for r, _ in compared))}. "
            f"{slower} are slower than `datasets`, and {short} more take over a millisecond and are not twice as fast."
        )
