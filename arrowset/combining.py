"""Make one dataset of several, without copying a row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from arrowset.dataset import Dataset
from arrowset.errors import ArgumentError, ArgumentTypeError, one_of, whole_number
from arrowset.pipeline.results import Result
from arrowset.store.files import digest
from arrowset.values.formats import Format
from arrowset.values.widen import require_same_labels
from arrowset.views.concatenated import concatenated
from arrowset.views.mixed import mixed
from arrowset.views.rows import Rows
from arrowset.views.zipped import zipped


def concatenate_datasets(dsets: Iterable[Dataset], *, axis: int = 0) -> Dataset:
    """Put rows end to end (axis 0), or columns side by side (axis 1). No shard is opened.

    On axis 0, types widen where that is exact, and a column that a dataset lacks is null in its rows.
    """
    one_of("axis", axis, (0, 1))
    parts = _checked(dsets)
    if len(parts) == 1:
        return Dataset(parts[0]._view, parts[0]._format)
    rows = [part._rows for part in parts]
    require_same_labels(part.schema for part in parts if not axis)
    return _combined(parts, zipped(rows) if axis else concatenated(rows), "zip" if axis else "concatenate")


def interleave_datasets(
    datasets: Iterable[Dataset],
    probabilities: Sequence[float] | None = None,
    seed: int | None = None,
    *,
    stopping_strategy: str = "first_exhausted",
) -> Dataset:
    """Mix datasets in turn, or in exactly the shares that `probabilities` give. Each keeps its own order.

    "first_exhausted" ends when one runs out. "all_exhausted" repeats the short ones until all have been through once.
    "all_exhausted_without_replacement" gives every row once: a dataset that runs out drops out.
    """
    parts, seed = _checked(datasets), whole_number("seed", seed or 0, None)
    require_same_labels(part.schema for part in parts)
    shares = None if probabilities is None else [float(share) for share in probabilities]
    rows = mixed([part._rows for part in parts], shares, seed, stopping_strategy)
    return _combined(parts, rows, "interleave", shares, seed, stopping_strategy)


def _checked(datasets: Iterable[Dataset]) -> list[Dataset]:
    parts = [datasets] if isinstance(datasets, Dataset) else list(datasets)
    if not parts:
        raise ArgumentError("Expected at least one dataset.")
    for part in parts:
        if not isinstance(part, Dataset):
            advice = f" Choose one of its splits, {list(part)}." if isinstance(part, dict) else ""
            raise ArgumentTypeError(f"Expected a list of Datasets, but found a {type(part).__name__}.{advice}")
    return parts


def _combined(parts: Sequence[Dataset], rows: Rows, *recipe: object) -> Dataset:
    form = parts[0]._format
    shared = form if all(part._format is form or part._format == form for part in parts) else Format()
    return Dataset(Result(rows, digest(*recipe, [part.fingerprint for part in parts])), shared)
