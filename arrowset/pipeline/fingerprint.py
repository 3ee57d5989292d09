"""Hash code and arguments by value, so that a result is reused only if nothing that it depends on has changed.

The user's functions and classes are followed into their helpers, defaults, closures and globals. Installed packages
count by version. File names, line numbers and the hash seed do not count.
"""

from __future__ import annotations

import _thread
import copyreg
import dis
import importlib
import importlib.util
import json
import marshal
import struct
import sys
import types
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np
import xxhash

from arrowset.errors import loaded_class
from arrowset.pipeline.user_code import is_installed
from arrowset.values.infer import as_numpy

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
_STATELESS = (_thread._local, _thread.LockType, _thread.RLock, types.GetSetDescriptorType, types.MemberDescriptorType)
_BY_NAME_AT_RUN_TIME = frozenset({"getattr", "vars", "globals", "eval", "exec", "__dict__", "attrgetter", "modules"})
_CLASS_BOOKKEEPING = {"__module__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_CLASS_BOOKKEEPING |= {
    f"__pydantic_{name}__" for name in ("core_schema", "validator", "serializer", "parent_namespace")
}
_MODULE_BOOKKEEPING = {
    f"__{name}__" for name in ["name", "file", "spec", "loader", "builtins", "package", "path", "cached"]
}
_DICT_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))


class Unhashable(Exception):
    """Something that the code uses has no value that can be hashed."""


def hash_value(value: Any) -> str:
    try:
        return Hasher().finished(value)
    except Unhashable:
        raise
    except Exception as error:  # Objects describe themselves, and may fail to in any way.
        raise Unhashable(f"{type(error).__name__}: {error}") from error


@cache
def _version(package: str) -> str:
    if package in sys.stdlib_module_names:
        return str(sys.version_info[:3])
    if isinstance(version := getattr(sys.modules.get(package), "__version__", None), str):
        return version
    from importlib import metadata

    return str([metadata.version(name) for name in _distributions().get(package, [])])


@cache
def _distributions() -> Any:
    from importlib import metadata

    return metadata.packages_distributions()


def is_users(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return (module_name or "").partition(".")[0] not in sys.modules or module_name == "__main__"
    places = [module.__file__] if vars(module).get("__file__") else vars(module).get("__path__")
    if not places:
        top = module.__name__.partition(".")[0]
        return top not in sys.stdlib_module_names and (top == module_name or is_users(top))
    return not all(map(is_installed, places))


def _is_read(name: str, named: set[str], every: bool) -> bool:
    return name not in _MODULE_BOOKKEEPING and (name in named or (every and not name.startswith("__")))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


class Hasher:
    def __init__(self) -> None:
        self._hash = xxhash.xxh3_128()
        self._seen: dict[int, tuple[int, Any]] = {}  # Holds each object, so that its id is not reused.
        self._names: set[str] = set()  # Every attribute name in the user's code so far.
        self._modules: list[tuple[types.ModuleType, set[str]]] = []  # The user's, with the attributes hashed.

    def finished(self, value: Any) -> str:
        self.add(value)
        while pending := [
            (module, done, name) for module, done in self._modules for name in self._wanted(module, done)
        ]:
            for module, done, name in pending:
                done.add(name)
                self._global(vars(module), name)
        if "__doc__" in self._names:
            self.add(
                [item.__doc__ for _, item in list(self._seen.values()) if isinstance(item, type | types.FunctionType)]
            )
        return self._hash.hexdigest()

    def _wanted(self, module: types.ModuleType, done: set[str]) -> list[str]:
        """A module counts by the attributes that the code names, or by all if it looks names up as it runs."""
        every = not self._names.isdisjoint(_BY_NAME_AT_RUN_TIME)
        return sorted(n for n in vars(module) if n not in done and _is_read(n, self._names, every))

    def add(self, *values: Any) -> None:
        for value in values:
            kind = type(value)
            if kind in ATOMS:
                self._hash.update(marshal.dumps(value, 2))
            elif kind is tuple:
                self._sequence("tuple", value)
            elif kind in (set, frozenset):
                items = (repr(item) if type(item) in ATOMS else Hasher().finished(item) for item in value)
                self._sequence("set", sorted(items))
            elif id(value) in self._seen:
                self.add("seen", self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value
                self._object(value)

    def _global(self, namespace: dict[str, Any], name: str) -> None:
        self.add(name, namespace[name])

    def _unhashable(self, reason: str) -> None:
        raise Unhashable(reason)

    def _sequence(self, label: str, items: Any) -> None:
        self.add(label, len(items))
        if ATOMS.issuperset(map(type, items)):
            self._hash.update(marshal.dumps(list(items), 2))
        else:
            self.add(*items)

    def _object(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self._sequence("list", value)
        elif kind in (dict, types.MappingProxyType):
            self._sequence("keys", value.keys())
            self._sequence("values", value.values())
        elif kind is types.FunctionType:
            self._function(value)
        elif kind is types.CodeType:
            self.add(value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable)
            self.add(value.co_argcount, value.co_kwonlyargcount, value.co_flags & 0xFFEF)
        elif kind is types.MethodType:
            self.add("method", value.__func__, value.__self__)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, types.ModuleType):
            self._module(value)
        elif isinstance(value, staticmethod | classmethod | property | cached_property):
            self.add(kind, *(getattr(value, name, None) for name in ("__func__", "fget", "fset", "func")))
        elif isinstance(value, _STATELESS) or value is sys.stdout or value is sys.stderr:
            self.add(kind.__name__)
        else:
            self._instance(value)

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, loaded_class("arrowset.dataset", "Dataset")):
            self.add("dataset", value.fingerprint, vars(value._format))
        elif isinstance(value, _DICT_VIEWS):
            self._sequence(kind.__name__, value)
        elif kind is struct.Struct:
            self.add(kind, value.format)
        elif isinstance(value, loaded_class("transformers.tokenization_utils_base", "PreTrainedTokenizerBase")):
            # Each call sets the truncation and the padding anew, so what the last call left there is not state.
            state = {name: item for name, item in vars(value).items() if name != "deprecation_warnings"}
            backend: Any = state.get("_tokenizer")
            if hasattr(backend, "to_str"):
                state["_tokenizer"] = json.dumps({**json.loads(backend.to_str()), "truncation": None, "padding": None})
            self.add(kind, state)
        elif isinstance(value, loaded_class("torch", "Tensor")):
            self.add("tensor", str(value.dtype), as_numpy(value))  # Its pickle holds an address.
        elif kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self.add(str(value.dtype), value.shape)
            self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, set | frozenset):
            self.add(kind, set(value), getattr(value, "__dict__", None))
        else:
            reducer = copyreg.dispatch_table.get(kind)
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
            if isinstance(reduced, str):  # Known by its name, as a builtin or a cached function is.
                self._installed(getattr(value, "__module__", None) or kind.__module__, reduced)
                self.add(getattr(value, "__wrapped__", None))
            else:
                self.add(
                    *(list(part) if at in (3, 4) and part is not None else part for at, part in enumerate(reduced))
                )

    def _installed(self, module: str, name: str) -> None:
        package = module.partition(".")[0]
        if not is_users(module):
            self.add(module, name, _version(package))
            return
        self.add(name)
        path = getattr(sys.modules.get(module), "__file__", None) or ".py"
        if not path.endswith(".py") and not path.startswith("<"):  # The user's compiled extension.
            with open(path, "rb") as file:
                self.add(file.read())

    def _module(self, module: types.ModuleType) -> None:
        self._installed(module.__name__, "module")
        if is_users(module.__name__):
            self._modules.append((module, set()))

    def _class(self, cls: type) -> None:
        self._installed(cls.__module__, cls.__qualname__)
        if is_users(cls.__module__):
            self.add(cls.__bases__, {name: item for name, item in vars(cls).items() if name not in _CLASS_BOOKKEEPING})

    def _function(self, function: types.FunctionType) -> None:
        code, cells = function.__code__, []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:
                cells.append("empty cell")
        module = function.__globals__.get("__name__")
        if is_installed(code.co_filename) or (code.co_filename == "<string>" and not is_users(module)):
            self.add(module, code.co_qualname, _version((module or "").partition(".")[0]), tuple(cells))
            self.add(getattr(function, "__wrapped__", None), dict(getattr(function, "registry", {})))
            return
        self.add(function.__name__, code, function.__defaults__, function.__kwdefaults__, tuple(cells), vars(function))
        steps = [step for part in _nested(code) for step in dis.get_instructions(part)]
        names = {name for part in _nested(code) for name in part.co_names}
        self._names |= names
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        if not names.isdisjoint(("import_module", "__import__")):
            self._unhashable(f"{function.__name__} imports a module by a name that it has only as it runs")
        every = not names.isdisjoint(("globals", "eval", "exec")) or {"sys", "modules"} <= names
        for name in sorted(function.__globals__):
            if _is_read(name, used, every):
                self._global(function.__globals__, name)
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, members = [earlier.argval for earlier in steps[:at] if earlier.opname != "EXTENDED_ARG"][-2:]
                self._imported("." * level + step.argval, members or (), function.__globals__.get("__package__"))

    def _imported(self, name: str, members: Any, package: str | None) -> None:
        """Follow an import statement inside a function. Only the user's own modules are imported to do so."""
        name = importlib.util.resolve_name(name, package)
        top = name.partition(".")[0]
        spec = None if top in sys.modules else importlib.util.find_spec(top)
        if spec is None and top not in sys.modules:
            self.add("absent", name)
        elif top in sys.stdlib_module_names or (not is_users(top) if spec is None else is_installed(spec.origin or "")):
            from importlib import metadata

            self.add(name, [metadata.version(found) for found in _distributions().get(top, [])])
        else:
            self.add(__import__(name, fromlist=members))
