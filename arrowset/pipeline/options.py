"""The options of `map` and `filter`, sorted into what decides the rows and what does not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from arrowset.errors import ArgumentError, ArgumentTypeError
from arrowset.pipeline.calling import Call
from arrowset.pipeline.results import Execution
from arrowset.store.files import parse_size
from arrowset.store.locations import open_folder
from arrowset.values.features import declared_fields
from arrowset.views.committing import Destination

# These `datasets` arguments tune what arrowset handles by itself.
_TUNING = frozenset({"keep_in_memory", "writer_batch_size", "suffix_template"})


class FilterOptions(TypedDict, total=False):
    batched: bool
    batch_size: int | None
    input_columns: str | Sequence[str] | None
    with_indices: bool
    with_rank: bool
    fn_kwargs: Mapping[str, Any] | None
    on_error: str
    num_proc: int | None
    executor: Any
    desc: str | None
    load_from_cache_file: bool | None
    new_fingerprint: str | None
    output: Any
    part: str | int | None
    max_shard_size: int | str | None
    storage_options: Mapping[str, Any] | None
    keep_in_memory: bool
    writer_batch_size: int | None


class MapOptions(FilterOptions, total=False):
    remove_columns: str | Sequence[str] | None
    features: Any
    drop_last_batch: bool


def only_tuning(call: str, options: Mapping[str, Any], *also: str) -> None:
    """Accept the `datasets` arguments that make no difference here, and refuse the rest."""
    if unknown := sorted(name for name, value in options.items() if name not in _TUNING and name not in also):
        raise ArgumentTypeError(f"{call} has no argument {unknown[0]!r}.")


def names_of(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def parse(verb: str, function: Callable[..., Any], options: Mapping[str, Any], scope: str) -> tuple[Call, Execution]:
    only_tuning(verb, options, *(MapOptions if verb == "Map" else FilterOptions).__optional_keys__)
    get, plain = options.get, ("batched", "batch_size", "with_indices", "with_rank", "on_error", "drop_last_batch")
    call = Call(
        function,
        input_columns=None if get("input_columns") is None else names_of(options["input_columns"]),
        fn_kwargs=dict(get("fn_kwargs") or {}),
        remove_columns=names_of(get("remove_columns") or []),
        declared=declared_fields(get("features")),
        stand_in=get("new_fingerprint"),
        **{name: options[name] for name in plain if name in options},
    )
    destination = None
    if get("output") is not None:
        destination = Destination(
            open_folder(options["output"], get("storage_options")), "overwrite", scope, get("part")
        )
    elif needing := [name for name in ("part", "max_shard_size", "storage_options") if get(name) is not None]:
        raise ArgumentError(f"{needing[0]}= needs output=.")
    size = None if get("max_shard_size") is None else parse_size(options["max_shard_size"])
    return call, Execution(
        get("desc") or verb, get("num_proc"), get("executor"), get("load_from_cache_file"), destination, size
    )
