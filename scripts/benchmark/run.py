"""Run arrowset beside its peers, check that the results agree, and print the ratios as Markdown.

python scripts/benchmark/run.py                  every target
python scripts/benchmark/run.py 3 5 s3           some of them
python scripts/benchmark/run.py sweep            every call, beside `datasets`
python scripts/benchmark/run.py mixing scale     the block shuffle's trade; growth at ten times the size
"""

import argparse
import importlib
import json
import os
import sys
import tempfile
from pathlib import Path

MODULES = {"reading": "1 2 3 4 5 13 17", "computing": "6 7 8 9 10 15 16", "feeding": "11 12 14 s3 mixing"}
MODULES |= {"sweep": "sweep", "scale": "scale"}
TARGETS = [*map(str, range(1, 18)), "s3"]
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
QUIET |= {"LITDATA_DISABLE_VERSION_CHECK": "1", "AWS_EC2_METADATA_DISABLED": "true", "ARROWSET_QUIET": "1"}


def measure(name):
    """Print a job's lines as they come, and return its rows."""
    module = importlib.import_module(next(module for module, names in MODULES.items() if name in names.split()))
    rows = []
    for row in getattr(module, f"target_{name}" if name in TARGETS else name)():
        print(row if isinstance(row, str) else row.line(), flush=True)
        rows += [] if isinstance(row, str) else [row]
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=TARGETS)
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of 1,000; shard counts scale with it")
    parser.add_argument(
        "--folder", default=os.path.join(tempfile.gettempdir(), "arrowset-benchmark"), help="needs 40 GB"
    )
    parser.add_argument("--chart", metavar="FILE", help="draw the latest result of each target")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(" ".join(MODULES.values()).split()):
        parser.error(f"there is no job {unknown.pop()!r}")
    folder = os.path.abspath(arguments.folder)
    os.makedirs(folder, exist_ok=True)
    os.environ |= QUIET | {"BENCHMARK_ROWS": str(arguments.rows), "BENCHMARK_FOLDER": folder}
    os.environ |= {"ARROWSET_CACHE": os.path.join(folder, "cache"), "HF_HOME": os.path.join(folder, "huggingface")}
    from measuring import Row, fresh

    if set(arguments.jobs) & set(TARGETS):
        print("| Target | Job | arrowset | Peers | Ratio |\n|---|---|---|---|---|", flush=True)
    for name in arguments.jobs:
        Path(folder, f"result-{name}.json").write_text(json.dumps(fresh(measure, name)))
    if arguments.chart:
        rows = [Row(*row) for path in Path(folder).glob("result-*.json") for row in json.loads(path.read_text())]
        importlib.import_module("chart").draw(rows, arguments.chart)


if __name__ == "__main__":
    sys.exit(main())
