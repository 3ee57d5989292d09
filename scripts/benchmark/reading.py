"""Targets 1 to 5, 13 and 17: opening, and random reads."""

import importlib
import statistics
import struct
import subprocess
import sys
from functools import partial
from pathlib import Path

import data
import numpy as np
from data import ROWS
from measuring import Row, chill, fresh, installed, race, timed, warm

import arrowset

MANY = ROWS // 100


def first_row(library, path):
    module = importlib.import_module(library)
    warm(path)

    def call():
        if library == "lance":
            dataset = module.dataset(path)
            return dataset.count_rows(), dataset.take([0]).to_pylist()[0]
        dataset = module.load_from_disk(path)
        return len(dataset), dataset[0]

    return timed(call)


def target_1():
    fresh(first_row, "arrowset", data.ours(ROWS, 10))
    peers = {
        "Lance": lambda: fresh(first_row, "lance", data.lance(ROWS, MANY)),
        "datasets": lambda: fresh(first_row, "datasets", data.theirs(ROWS, MANY)),
    }
    for job, source in [("", data.ours), (", a `datasets` folder", data.theirs)][: 1 + installed("datasets")]:
        ours = {
            name: partial(fresh, first_row, "arrowset", source(ROWS, n))
            for name, n in [("arrowset", MANY), ("ours at 10 shards", 10)]
        }
        race(ours, 1)  # A folder of `datasets` is indexed on its first open.
        timings = race(ours | peers, 3)
        yield Row(
            "1",
            f"Open, `len`, first row: {MANY:,} shards{job}",
            *timings,
            {"Lance": 5, "datasets": 500, "ours at 10 shards": 0.5},
        )


def open_parts(library, folder):
    module, paths = importlib.import_module(library), sorted(map(str, Path(folder).iterdir()))
    warm(folder)

    def call():
        dataset = module.concatenate_datasets([module.load_from_disk(path) for path in paths])
        return len(dataset), dataset[len(dataset) // 2]

    return timed(call)


def target_2():
    contenders = {
        name: lambda name=name: fresh(open_parts, name, data.parts(name, MANY)) for name in ("arrowset", "datasets")
    }
    yield Row(
        "2",
        f"Open and concatenate {MANY:,} parts and read a row, a part",
        *race(contenders, 3, per=MANY),
        {"datasets": 5},
    )


def of_library(library, path, columns, form="numpy"):
    return importlib.import_module(library).load_from_disk(path).select_columns(columns).with_format(form).__getitem__


def of_lance(path, columns):
    import lance

    dataset = lance.dataset(path)

    def as_numpy(column):
        column = column.combine_chunks()
        return (
            column.flatten().to_numpy().reshape(-1, 128)
            if hasattr(column.type, "list_size")
            else column.to_numpy(False)
        )

    def read(rows):
        if isinstance(rows, int):
            return dataset.take([rows], columns).to_pylist()[0]
        table = dataset.take(rows, columns)
        return {name: as_numpy(table[name]) for name in columns}

    return read


def of_grain(path, kind):
    import grain

    source = grain.sources.ArrayRecordDataSource(sorted(Path(path).iterdir()))

    def vectors(rows):
        records = np.frombuffer(b"".join([source[row] for row in rows.tolist()]), [("label", "i4"), ("emb", "f4", 128)])
        return {"label": records["label"], "emb": records["emb"]}

    def text(row):
        id, label = struct.unpack_from("qi", record := source[row])
        return {"id": id, "label": label, "text": record[12:].decode()}

    tokens = lambda rows: {"input_ids": [np.frombuffer(source[row], "i4") for row in rows.tolist()]}  # noqa: E731
    return {"vectors": vectors, "text": text, "tokens": tokens}[kind]


def of_granular(path, kind):
    import granular

    decoders = {**granular.decoders, "int": int.from_bytes}
    reader, names = granular.ShardedDatasetReader(path, decoders), data.RECORDS[kind][0]

    def vectors(rows):
        found = [reader[row, names] for row in rows.tolist()]
        joined = b"".join([row["emb"] for row in found])
        return {"label": np.array([row["label"] for row in found]), "emb": np.frombuffer(joined, "f4").reshape(-1, 128)}

    def tokens(rows):
        return {"input_ids": [np.frombuffer(reader[row, names]["input_ids"], "i4") for row in rows.tolist()]}

    return {"vectors": vectors, "text": lambda row: reader[row, names], "tokens": tokens}[kind]


def of_memmap(path):
    records = np.asarray(np.load(f"{path}/rows.npy", mmap_mode="r"))
    return lambda rows: {"label": (found := records[rows])["label"], "emb": found["emb"]}


def same_columns(a, b):
    return a.keys() == b.keys() and all(
        a[name] == b[name] if np.isscalar(a[name]) else all(map(np.array_equal, a[name], b[name])) for name in a
    )


def random_reads(target, job, kind, goals, sources, **more):
    """Each peer reads from 10 shards, where it is fastest.

    The readers take turns, each right after its files are read again: a kernel may drop pages that sit idle.
    """
    columns, random = list(data.RECORDS[kind][0]), np.random.default_rng(0)
    form = None if kind == "text" else "numpy"
    readers = {
        name: (lambda path=path: path, lambda path: of_library("arrowset", path, columns, form))
        for name, path in sources.items()
    } | {
        "datasets": (partial(data.theirs, ROWS, 10), lambda path: of_library("datasets", path, columns, form)),
        "Lance": (partial(data.lance, ROWS, 10), lambda path: of_lance(path, columns)),
        "Grain": (partial(data.grain, ROWS, kind), lambda path: of_grain(path, kind)),
        "Granular": (partial(data.granular, ROWS), lambda path: of_granular(path, kind)),
        **more,
    }

    def draw():
        return random.integers(0, ROWS, 300).tolist() if kind == "text" else list(random.integers(0, ROWS, (10, 256)))

    def pace(read, seconds):
        """Read new rows for that long, and return the seconds a read."""
        spent = count = 0
        while spent < seconds:
            keys = draw()
            spent, count = spent + timed(partial(all, map(read, keys)))[0], count + len(keys)
        return spent / count

    paths = {name: write() for name, (write, _) in readers.items() if installed(name)}
    reads, probe = {name: readers[name][1](path) for name, path in paths.items()}, draw()[0]

    def turn(name):
        warm(paths[name])
        pace(reads[name], 0.7)
        return statistics.median(pace(reads[name], 0.1) for _ in range(3)), reads[name](probe)

    turns = {name: partial(turn, name) for name in readers}
    first = turns.pop(next(iter(sources)))
    ours, seconds = race({"arrowset": first} | turns, 5, same_columns)
    seconds[next(iter(sources))] = ours
    peers = {name: seconds[name] for name in seconds if name not in sources}
    return [Row(target, f"{job}: {name}", seconds[name], peers, goals) for name in sources]


def layouts(with_folder=False):
    paths = {f"{shards:,} shards": data.ours(ROWS, shards) for shards in (10, MANY)}
    if with_folder and installed("datasets"):
        paths[f"{MANY:,} shards, a `datasets` folder"] = data.theirs(ROWS, MANY)
    return paths


def target_3():
    goals = {"fastest": 20, "datasets": 30, "np.memmap": 0.25}
    return random_reads(
        "3",
        "256 random rows of `label`, `emb`",
        "vectors",
        goals,
        layouts(True),
        **{"np.memmap": (partial(data.memmap, ROWS), of_memmap)},
    )


def target_4():
    return random_reads("4", "256 random rows of `input_ids`", "tokens", {"fastest": 10, "datasets": 15}, layouts())


def target_5():
    return random_reads(
        "5", "One random row of `id`, `label`, `text`", "text", {"fastest": 2, "datasets": 5}, layouts()
    )


def cold_rows(library, path):
    """Opening counts, since `datasets` pages in much of the data while it opens."""
    importlib.import_module(library)
    keys, columns = np.random.default_rng(0).integers(0, ROWS, (20, 256)), ["label", "emb"]
    chill(path)
    seconds, batches = timed(
        lambda: list(map(of_lance(path, columns) if library == "lance" else of_library(library, path, columns), keys))
    )
    return seconds / keys.size, batches[-1]


def target_13():
    sources = {
        "arrowset": ("arrowset", data.ours),
        "Lance": ("lance", data.lance),
        "datasets": ("datasets", data.theirs),
    }
    contenders = {
        name: lambda pair=pair: fresh(cold_rows, pair[0], pair[1](ROWS, 10)) for name, pair in sources.items()
    }
    yield Row(
        "13",
        "5,120 random rows of `label`, `emb`, cold, a row",
        *race(contenders, 5, same_columns),
        {"Lance": 2, "datasets": 10},
    )


def target_17():
    def importing(name):
        code = f"import time; start = time.perf_counter(); import {name}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", code], env={})), None

    contenders = {module.__name__: partial(importing, module.__name__) for module in (arrowset, sys.modules["pyarrow"])}
    yield Row("17", "`import arrowset`", *race(contenders, 15), {"pyarrow": 0.67})
