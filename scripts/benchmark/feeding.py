"""Targets 11, 12 and 14, the mixing of the block shuffle, and the first batch from S3."""

import importlib
import os
import shutil
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import data
import numpy as np
from data import ROWS, WORK
from measuring import Row, chill, files_in, fresh, race, timed, warm

import arrowset

COLUMNS = ["label", "emb"]
PEER_BATCHES = 400  # A peer is timed on this part of an epoch, after its first batch.


def epoch(make, whole):
    """Return the seconds a row, and what a batch looks like."""
    batches = iter(make())
    first = next(batches)
    seconds, rows = timed(
        lambda: sum(len(batch["label"]) for batch in islice(batches, None if whole else PEER_BATCHES))
    )
    return seconds / rows, {name: (tuple(first[name].shape), first[name].dtype) for name in COLUMNS}


def stock(library, **options):
    from torch.utils.data import DataLoader

    path = (data.ours if library == "arrowset" else data.theirs)(ROWS, 10)
    warm(path)
    return DataLoader(importlib.import_module(library).load_from_disk(path).with_format("torch", COLUMNS), **options)


def target_11():
    from torch.utils.data import BatchSampler, RandomSampler

    def with_litdata():
        import litdata

        warm(path := data.litdata(ROWS))
        return litdata.StreamingDataLoader(litdata.StreamingDataset(path, shuffle=True), batch_size=256)

    def with_arrowset():
        warm(path := data.ours(ROWS, 10))
        return arrowset.Loader(arrowset.load_from_disk(path).select_columns(COLUMNS), 256, shuffle=True, format="torch")

    in_bulk = {"sampler": BatchSampler(RandomSampler(range(ROWS)), 256, False), "batch_size": None}
    contenders = {
        "arrowset": partial(epoch, with_arrowset, True),
        "datasets": partial(epoch, lambda: stock("datasets", **in_bulk), False),
        "LitData": partial(epoch, with_litdata, False),
    }
    yield Row(
        "11",
        "Shuffled epoch of `label`, `emb` to torch, `Loader`, a row",
        *race(contenders),
        {"fastest": 10, "datasets": 25},
    )


def target_12():
    contenders = {
        name: partial(epoch, partial(stock, name, batch_size=256, shuffle=True), False)
        for name in ("arrowset", "datasets")
    }
    yield Row("12", "The same through a stock `DataLoader`, a row", *race(contenders), {"datasets": 8})


def cold_epoch(path, options, limit=None):
    chill(path)
    arrowset.read.readahead.free_memory = lambda: 0  # As if it did not fit in memory, so that it is not read whole.
    loader = arrowset.Loader(arrowset.load_from_disk(path), 256, **options)
    seconds, rows = timed(lambda: sum(len(batch["id"]) for batch in islice(loader, limit)))
    return seconds / rows, None


def cold_files(path):
    chill(path)
    return timed(lambda: warm(path))[0] / ROWS, None


def target_14():
    path = data.ours(ROWS, 10)
    contenders = {
        "arrowset": partial(fresh, cold_epoch, path, {"shuffle": "block"}),
        "an epoch in order": partial(fresh, cold_epoch, path, {}),
        "`read()` of the files": partial(fresh, cold_files, path),
    }
    yield Row(
        "14",
        "Block-shuffled epoch of all columns, cold, a row",
        *race(contenders),
        dict.fromkeys(list(contenders)[1:], 0.7),
    )


def mixing():
    """The rows are taken to be sorted into 1,000 classes, the worst case for a shuffle by blocks."""
    path = data.ours(ROWS, 10)
    yield "| Order | Classes in a batch of 256, of 1,000 | Rows a second, cold |\n|---|---|---|"
    blocks = [
        {"shuffle": "block", "block_size": size, "window_blocks": window}
        for size, window in [(1024, 32), (256, 128), (256, 512), (64, 2048)]
    ]
    for options in [{}, *blocks, {"shuffle": True}]:
        batches = islice(arrowset.BatchSampler(range(ROWS), 256, **options), 0, None, 20)
        classes = np.mean([len(set(batch * 1000 // ROWS)) for batch in batches])
        seconds, _ = race(
            {"arrowset": partial(fresh, cold_epoch, path, options, 100 if options.get("shuffle") is True else None)}, 3
        )
        shown = ", ".join(f"{name}={value!r}" for name, value in options.items()) or "shuffle=False"
        yield f"| `{shown}` | {classes:.0f} | {1 / seconds:,.0f} |"


def first_batch(library, url, options):
    module = importlib.import_module(library)
    importlib.import_module("s3fs")
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        os.environ["ARROWSET_CACHE"] = tempfile.tempdir = folder
        return timed(lambda: module.load_from_disk(url, storage_options=options)[:256]["id"])


def target_s3():
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.support.s3 import S3Server

    shards, contenders = ROWS // 1000, {}
    with tempfile.TemporaryDirectory(dir=WORK) as folder, S3Server(folder) as server:
        for library, path in [("arrowset", data.ours(ROWS // 5, shards)), ("datasets", data.theirs(ROWS // 5, shards))]:
            paths = files_in(path)
            server.fs.put(
                list(map(str, paths)), [f"bucket/{library}/{file.relative_to(path)}" for file in paths], batch_size=8
            )
            contenders[library] = partial(fresh, first_batch, library, f"s3://bucket/{library}", server.options)
        name = "SeaweedFS" if shutil.which("weed") else "moto"
        yield Row(
            "S3", f"First batch from {shards:,} shards on {name}, on loopback", *race(contenders, 3), {"datasets": 10}
        )
