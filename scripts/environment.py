"""Make a virtual environment in the checkout with arrowset and some dependency groups. It needs only Python.

python3 scripts/environment.py test lint      prints the environment's Python
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python_with(*groups):
    """Return the Python of an environment that has these groups of pyproject.toml."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("arrowset needs Python 3.11 or later.")
    import tomllib
    import venv

    folder, project = ROOT / ("-".join([".venv", *groups[:1]])), (ROOT / "pyproject.toml").read_text()
    python, stamp = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"), folder / "installed"
    wanted, done = (
        [f"{group} {ROOT} {project!r}" for group in groups or [""]],
        stamp.read_text() if stamp.exists() else "",
    )
    if not all(line in done.splitlines() for line in wanted):
        print(f"Installing into {folder.name} ...", file=sys.stderr)
        venv.create(folder, with_pip=True)
        packages = [package for group in groups for package in tomllib.loads(project)["dependency-groups"][group]]
        _install(python, "--editable", ROOT, *packages)
        if "benchmark" in groups:
            _install(python, "--no-deps", "litdata")
        stamp.write_text("\n".join(wanted))
    return python


def _install(python, *arguments):
    done = subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def run(python, *arguments):
    sys.exit(subprocess.run([python, *arguments], cwd=ROOT).returncode)


if __name__ == "__main__":
    print(python_with(*sys.argv[1:]))
