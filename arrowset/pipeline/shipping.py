"""Send a user's function to a fresh process, so that it does there what it would do here.

A fresh process imports the user's modules anew. It would miss what the program has set in them since, and would run a
file that was edited after it was imported. So the globals and the code that the function reaches go along.
"""

from __future__ import annotations

import importlib
import io
import marshal
import os
import sys
from contextlib import suppress
from functools import reduce
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from arrowset.errors import ArgumentTypeError
from arrowset.pipeline.fingerprint import ATOMS, Hasher, is_users
from arrowset.store.files import random_id

_IMPORT_ID = random_id()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle drops the file name of code, and a traceback could then not show the user's lines."""
        return (marshal.loads, (marshal.dumps(value),)) if type(value) is CodeType else super().reducer_override(value)


def _pickled(value: Any) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


def packed(value: Any, user_code: Any) -> bytes:
    """Pickle `value`, with the state that `user_code` reaches in importable modules."""
    state = []
    for place, item in _module_state(user_code).items():
        with suppress(Exception):  # A lock or a connection: the worker makes its own on import.
            state.append((place, _pickled(item)))
    try:
        return _pickled(((_IMPORT_ID, os.getpid()), state, value))
    except Exception as error:
        raise ArgumentTypeError(
            f"The function cannot be sent to worker processes: {error}. Create that object inside the function."
        ) from error


def unpacked(payload: bytes | None) -> Any:
    sender, state, value = cloudpickle.loads(payload)
    for (module, *path, name), item in state if sender != (_IMPORT_ID, os.getpid()) else ():
        with suppress(Exception):  # What cannot be imported here was pickled by value, with its state.
            setattr(reduce(getattr, path, importlib.import_module(module)), name, cloudpickle.loads(item))
    return value


class _Walker(Hasher):
    """Follows the same paths as the hash, and notes what it meets in the user's importable modules."""

    def __init__(self) -> None:
        super().__init__()
        self.state: dict[tuple[str, ...], Any] = {}

    def _note(self, module: str, *path: str, value: Any) -> None:
        if module != "__main__" and module in sys.modules and is_users(module):
            self.state[module, *path] = value

    def _global(self, namespace: dict[str, Any], name: str) -> None:
        if not isinstance(namespace[name], ModuleType):
            self._note(namespace.get("__name__", ""), name, value=namespace[name])
        super()._global(namespace, name)

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        if (
            "<" not in code.co_qualname
            and not hasattr(function, "__wrapped__")
            and function.__qualname__ == code.co_qualname
        ):
            owner: Any = reduce(
                lambda owner, name: getattr(owner, name, None),
                code.co_qualname.split("."),
                sys.modules.get(function.__module__),
            )
            if owner is function:
                self._note(function.__module__, *code.co_qualname.split("."), "__code__", value=code)
        super()._function(function)

    def _class(self, cls: type) -> None:
        for name, item in vars(cls).items():
            if not name.startswith("_") and type(item) in ATOMS | {list, dict, set, tuple}:
                self._note(cls.__module__, *cls.__qualname__.split("."), name, value=item)
        super()._class(cls)

    def _instance(self, value: Any) -> None:
        if callable(value) or is_users(type(value).__module__):
            self.add(type(value), *(getattr(value, name, None) for name in ("__dict__", "func", "args", "keywords")))

    def _unhashable(self, reason: str) -> None:
        pass


def _module_state(value: Any) -> dict[tuple[str, ...], Any]:
    """Return the globals, class attributes and code that `value` reaches, each by its module and its path in that."""
    walker = _Walker()
    with suppress(Exception):  # What was found up to then is still right.
        walker.finished(value)
    return walker.state
