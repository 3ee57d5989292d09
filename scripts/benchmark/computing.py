"""Targets 6 to 10, 15 and 16: shuffling, writing, mapping, loading files and iterating."""

import glob
import importlib
import os
import tempfile
from collections import deque
from functools import partial

import data
import numpy as np
import pyarrow as pa
from data import ROWS, WORK
from measuring import Row, fresh, race, timed, warm

import arrowset

SOME = ROWS // 5  # `datasets` takes minutes a round on all rows.


def both(work, rows=SOME):
    """Return contenders that time `work(dataset)` in each library. A sample of the results is compared."""

    def contender(library):
        path = (data.ours if library == "arrowset" else data.theirs)(rows, 10)
        warm(path)
        dataset = importlib.import_module(library).load_from_disk(path)
        seconds, result = timed(lambda: work(dataset))
        sample = (len(result), result[::997]) if hasattr(result, "features") else result
        for cached in glob.glob(f"{path}/cache-*"):
            os.unlink(cached)
        return seconds, sample

    return {library: partial(contender, library) for library in ("arrowset", "datasets")}


@data.kept
def counting(path, library, rows):
    table = pa.table({"id": np.arange(rows)})
    (arrowset.Dataset.from_arrow if library == "arrowset" else data.in_datasets)(table).save_to_disk(path)


def target_6():
    rows = 20 * ROWS

    def contender(library):
        dataset = importlib.import_module(library).load_from_disk(counting(library, rows))
        seconds, shuffled = timed(lambda: dataset.shuffle(seed=int.from_bytes(os.urandom(3))))
        os.unlink(shuffled.cache_files[-1]["filename"])
        return seconds, len(shuffled)

    contenders = {library: partial(contender, library) for library in ("arrowset", "datasets")}
    yield Row("6", f"`shuffle` of {rows:,} rows, index on disk, a row", *race(contenders, 3, per=rows), {"datasets": 5})


def target_7():
    table = data.table(ROWS)

    def with_arrowset(folder, shards):
        with arrowset.Writer(folder, max_shard_size=table.nbytes * 1.01 // shards) as writer:
            writer.write_batch(table)

    def with_pyarrow(folder, shards):
        for shard in range(shards):
            with pa.OSFile(f"{folder}/{shard}.arrow", "wb") as file:
                with pa.ipc.new_file(file, table.schema) as writer:
                    writer.write_table(table.slice(shard * (ROWS // shards), ROWS // shards), 20_000)
                os.fsync(file.fileno())

    def contender(write, shards):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            os.sync()
            return timed(lambda: write(folder, shards))

    for shards in (10, ROWS // 100):
        contenders = {
            "arrowset": partial(contender, with_arrowset, shards),
            "pyarrow": partial(contender, with_pyarrow, shards),
        }
        yield Row("7", f"Write {shards:,} shards, with checksums and fsyncs", *race(contenders, 3), {"pyarrow": 0.8})


AGAIN = {"load_from_cache_file": False}


def target_8():
    adding = both(lambda ds: ds.map(lambda row: {"length": len(row["text"])}, **AGAIN))
    yield Row("8", "`map` by row, adding a column, a row", *race(adding, 3, per=SOME), {"datasets": 10})
    filtering = both(lambda ds: ds.filter(lambda row: row["label"] < 5, **AGAIN))
    yield Row("8", "`filter` by row, a row", *race(filtering, 3, per=SOME), {"datasets": 10})


def target_9():
    adding = both(lambda ds: ds.map(lambda batch: {"length": list(map(len, batch["text"]))}, batched=True, **AGAIN))
    yield Row("9", "Batched `map`, adding a column, a row", *race(adding, 3, per=SOME), {"datasets": 3})
    rewriting = both(
        lambda ds: ds.map(lambda batch: {"input_ids": [[*ids, 2] for ids in batch["input_ids"]]}, batched=True, **AGAIN)
    )
    yield Row(
        "9", "Batched `map`, rewriting `input_ids` as lists, a row", *race(rewriting, 3, per=SOME), {"datasets": 1.5}
    )


def target_10():
    def busy(row):
        return {"sum": sum(ord(char) * at for at, char in enumerate(row["text"] * 3))}

    contenders = {
        name: both(lambda ds, n=n: ds.map(busy, num_proc=n))["arrowset"]
        for name, n in [("arrowset", 2), ("one worker", 1)]
    }
    yield Row("10", "CPU-bound `map` on two workers", *race(contenders, 3), {"one worker": 1.8})


def convert(library, kind, source):
    module = importlib.import_module(library)
    warm(source)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        os.sync()

        def call():
            module.load_dataset(
                kind, data_files=f"{source}/*", split="train", cache_dir=f"{folder}/cache"
            ).save_to_disk(f"{folder}/out")

        seconds, _ = timed(call)
        saved = module.load_from_disk(f"{folder}/out")
        return seconds, (len(saved), saved[::997])


def target_15():
    for kind, name, rows in [("json", "JSON Lines", SOME), ("csv", "CSV", ROWS), ("parquet", "Parquet", ROWS)]:
        contenders = {
            library: partial(fresh, convert, library, kind, data.files(rows, kind))
            for library in ("arrowset", "datasets")
        }
        yield Row("15", f"{name} to a saved dataset, {rows:,} rows", *race(contenders, 3), {"datasets": 2})


def target_16():
    order = np.random.default_rng(0).permutation(SOME)
    flattening = both(lambda ds: ds.select(order).flatten_indices())
    yield Row("16", "`flatten_indices` of a shuffled dataset, a row", *race(flattening, 3, per=SOME), {"datasets": 20})
    for name, columns in [
        ("`id`, `label`, `text`", ["id", "label", "text"]),
        ("all columns", data.standard(1).column_names),
    ]:
        iterating = both(lambda ds, columns=columns: list(deque(ds.select_columns(columns), 3)))
        yield Row("16", f"Iterating rows of {name}, a row", *race(iterating, 3, per=SOME), {"datasets": 5})
