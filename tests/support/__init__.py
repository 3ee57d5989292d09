"""What several test files share."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pyarrow as pa

import arrowset

ROOT = Path(__file__).parents[2]


def numbers(count, start=0):
    return arrowset.Dataset.from_dict({"id": list(range(start, start + count))})


def ids(dataset):
    return dataset.with_format()["id"][:]


def saved(path, data, shards=None, **options):
    """Save a dict of columns or an Arrow table, and open it again."""
    dataset = arrowset.Dataset.from_arrow(data) if isinstance(data, pa.Table) else arrowset.Dataset.from_dict(data)
    dataset.save_to_disk(path, num_shards=shards, **options)
    return arrowset.load_from_disk(path)


def shard_paths(dataset):
    return [Path(entry["filename"]) for entry in dataset.cache_files if f"{os.sep}data{os.sep}" in entry["filename"]]


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def mapped_files(folder):
    return {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if f"{folder}/data/" in line}


def start_script(folder, source, *arguments, name="script.py", **options):
    path = Path(folder) / name
    path.write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **options.pop("env", {})}
    return subprocess.Popen(
        [sys.executable, path, *map(str, arguments)], cwd=folder, env=environment, **pipes, **options
    )


def run_script(folder, source, *arguments, **options):
    """Run Python source in a fresh process, and return what it printed to stdout and to stderr."""
    process = start_script(folder, source, *arguments, **options)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out, err


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
