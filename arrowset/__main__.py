"""`python -m arrowset` is the `arrowset` command."""

from arrowset.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
