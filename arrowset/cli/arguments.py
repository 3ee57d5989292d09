"""The commands and their arguments."""

from __future__ import annotations

import argparse
import ast
import datetime
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import arrowset
from arrowset.cli import data_commands as data
from arrowset.cli import upkeep_commands as upkeep
from arrowset.cli.output import Said
from arrowset.sources.load import FORMATS


def _setting(text: str) -> tuple[str, Any]:
    """Read NAME=VALUE. The value is a JSON or Python literal if it parses as one, and otherwise text."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            return name, parse(value)
    return name, "\t" if value == r"\t" else value


def _age(text: str) -> datetime.timedelta:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([dhms]?)", text)):
        raise argparse.ArgumentTypeError(f"expected an age such as 30d, 12h or 0, not {text!r}")
    return datetime.timedelta(**{{"h": "hours", "m": "minutes", "s": "seconds"}.get(match[2], "days"): float(match[1])})


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="arrowset", description=arrowset.__doc__)
    top.add_argument("--version", action="version", version=f"arrowset {arrowset.__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[argparse.Namespace], Said], *shared: str) -> Callable[..., Any]:
        sub = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        for name in (*shared, "storage", "json"):
            flags, options = _SHARED[name]
            sub.add_argument(*flags, **options)
        return sub.add_argument

    _build_arguments(command(data.build, "output", "size"))
    command(data.info, "path", "version")
    command(data.head, "path", "version", "split", "columns")("-n", "--rows", type=int, default=5, help="default: 5")
    command(data.concat, "output")("paths", nargs="+", metavar="PATH", help="datasets, or globs of them")
    command(data.commit, "path")("--expected", nargs="+", metavar="KEY", help="the keys, or a count N for 0 to N-1")
    add = command(data.shuffle, "path")
    add("-o", "--output", help="default: a new version of PATH")
    add("--seed", type=int, default=0, help="default: 0")
    add("--flatten", action="store_true", help="rewrite the rows in their new order, instead of saving an index")
    add = command(data.export, "path", "output", "version", "split", "columns")
    add("--format", choices=("parquet", "json", "csv"), help="default: by the output's ending")
    command(upkeep.verify, "path", "version")
    command(upkeep.history, "path")
    add = command(upkeep.tag, "path", "version")
    add("name")
    add("--delete", action="store_true", help="remove the tag")
    command(upkeep.compact, "path", "size")
    command(upkeep.vacuum, "path", "dry")("--older-than", type=_age, default="30d", metavar="AGE", help="default: 30d")
    add = command(upkeep.cache, "dry")
    add("--prune", action="store_true", help="remove what has not been used for a while")
    add("--older-than", type=_age, default="30d", metavar="AGE", help="default: 30d")
    return top


def _build_arguments(add: Callable[..., Any]) -> None:
    add("files", nargs="+", metavar="FILE", help="paths, globs or URLs")
    add("--format", choices=list(FORMATS), help="default: by the files' ending")
    add(
        "--option",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for the format, as in sep=';'",
    )
    add("--source-column", metavar="NAME", help="add each row's file name")
    add("--label-column", metavar="NAME", help="add each row's file name as a class")
    add("--on-error", choices=("raise", "skip"), default="raise", help="for broken lines and for the function")
    add("--map", metavar="FILE.py:FUNCTION", help="apply this function to each row")
    add("--batched", action="store_true", help="give the function batches")
    add("--batch-size", type=int, default=1000, help="default: 1000")
    add("--remove-columns", nargs="+", default=[], metavar="NAME")
    add("--num-proc", type=int, help="worker processes")
    add("--part", metavar="KEY", help="write a part, for `arrowset commit` to gather")


_SHARED: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "path": (("path",), {"metavar": "PATH", "help": "a dataset's folder or URL"}),
    "output": (("-o", "--output"), {"required": True, "metavar": "PATH", "help": "where to write"}),
    "version": (("--version",), {"help": "a number or a tag"}),
    "split": (("--split",), {"help": "which split, if there are several"}),
    "columns": (("--columns",), {"nargs": "+", "metavar": "NAME", "help": "only these columns"}),
    "size": (("--max-shard-size",), {"metavar": "SIZE", "help": "default: 256MB"}),
    "dry": (("--dry-run",), {"action": "store_true", "help": "only say what would be removed"}),
    "json": (("--json",), {"action": "store_true", "help": "print JSON"}),
    "storage": (
        ("--storage-option",),
        {"type": _setting, "action": "append", "default": [], "metavar": "NAME=VALUE", "help": "for fsspec"},
    ),
}
