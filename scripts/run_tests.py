"""Install what the tests need into .venv-test, and run them. Arguments go to pytest."""

import sys

from environment import python_with, run

run(python_with("test"), "-m", "pytest", "-q", "--numprocesses=auto", "--maxprocesses=4", *sys.argv[1:])
