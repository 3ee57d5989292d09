"""Install arrowset into .venv, and run its main job on Python's own source code."""

from environment import python_with, run

run(python_with(), "scripts/examples/standard_library.py")
