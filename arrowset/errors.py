"""Every error that arrowset raises. Each derives from `ArrowsetError` and from the builtin that fits it."""

from __future__ import annotations

import importlib
import sys
from typing import Any


class ArrowsetError(Exception):
    """The base of all arrowset errors."""


class ArgumentError(ArrowsetError, ValueError):
    """An argument has a value that cannot be honoured."""


class ArgumentTypeError(ArrowsetError, TypeError):
    """An argument, or the result of a user's function, has the wrong type."""


class RowIndexError(ArrowsetError, IndexError):
    """A row index is out of range."""


class ColumnNotFoundError(ArrowsetError, KeyError, ValueError):
    """No column has that name."""

    __str__ = ValueError.__str__  # KeyError would wrap the message in quotes.


class SchemaError(ArrowsetError, ValueError, TypeError):
    """Values do not fit one type without changing."""

    def __init__(self, reason: str, column: str | None = None, row: int | None = None) -> None:
        super().__init__(reason, column, row)
        self.reason, self.column, self.row = reason, column, row

    def __str__(self) -> str:
        if self.column is None:
            return self.reason
        return f"Column {self.column!r}{'' if self.row is None else f', row {self.row}'}: {self.reason}"

    def shifted(self, first_row: int) -> SchemaError:
        """Return this error for values that began at `first_row` of something larger."""
        return SchemaError(self.reason, self.column, first_row + (self.row or 0))


class FileFormatError(ArrowsetError, ValueError):
    """An input file cannot be read, or can be read in more than one way."""


class DatasetNotFoundError(ArrowsetError, FileNotFoundError):
    """There is no such dataset, version, tag, part or input file."""


class DatasetExistsError(ArrowsetError, FileExistsError):
    """The destination holds something that the call will not replace."""


class CorruptDatasetError(ArrowsetError, OSError):
    """A file of a dataset is missing, truncated or damaged."""


class UnsupportedFormatError(ArrowsetError, ValueError):
    """A dataset was written by a newer arrowset."""


class StorageError(ArrowsetError, OSError):
    """The storage failed, or lacks a guarantee that arrowset needs."""


class CommitConflictError(ArrowsetError, RuntimeError):
    """Another writer replaced the data that this commit was based on. Nothing was committed."""


class CommitUnknownError(StorageError):
    """The storage failed in a way that hides whether the commit landed. Nothing was deleted."""


class WorkerError(ArrowsetError, RuntimeError):
    """A worker process died."""


class MissingExtraError(ArrowsetError, ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise MissingExtraError(f"This needs {error.name}. Install it with: pip install 'arrowset[{extra}]'") from error


def whole_number(name: str, value: Any, minimum: int | None = 0) -> int:
    """Return an integer argument as an `int`, or say what is wrong with it."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}.")
    if minimum is not None and value < minimum:
        raise ArgumentError(f"{name} must be at least {minimum}, not {value}.")
    return int(value)


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Refuse an argument that is none of `choices`."""
    if value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def loaded_class(module: str, name: str) -> Any:
    """Return a class for `isinstance`, without importing its module. If nobody has, nothing can be an instance."""
    return getattr(sys.modules.get(module), name, ())
