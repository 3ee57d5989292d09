"""Install the peers into .venv-benchmark, and run the benchmark. Arguments go to scripts/benchmark/run.py."""

import sys

from environment import python_with, run

run(python_with("benchmark"), "scripts/benchmark/run.py", *sys.argv[1:])
