"""Hand a stock torch `DataLoader` a whole batch, where it would only stack the rows again.

Cutting tensors into rows and stacking them takes ten times as long as reading them. The loader does not tell a dataset
what will collate its rows, so that is read from the calling frame. Any caller that is not recognised gets plain rows.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

_COLLATE = "torch.utils.data._utils.collate"
_FETCHER = ("torch.utils.data._utils.fetch", "_MapDatasetFetcher.fetch")
_PASSING_ON = {
    ("torch.utils.data.dataset", "Subset.__getitems__"),
    ("arrowset.training.sharding", "ShardedDataset.__getitems__"),
}


@dataclass
class WholeBatch:
    """Stands in for all the rows of a batch, on its way to `default_collate`."""

    columns: dict[str, Any]


def takes_whole_batch(caller: FrameType) -> bool:
    """Whether what is returned to this frame goes straight to `default_collate`, which is then ready for it."""
    while _name(caller) in _PASSING_ON and caller.f_back is not None:
        caller = caller.f_back
    if _name(caller) != _FETCHER:
        return False
    try:
        collate = sys.modules[_COLLATE]
        if caller.f_locals["self"].collate_fn is not collate.default_collate:
            return False
        collate.default_collate_fn_map[WholeBatch] = _collated
        return all(each.__module__ in (_COLLATE, __name__) for each in collate.default_collate_fn_map.values())
    except (KeyError, AttributeError):  # Another version of torch, or a collate function that the user registered.
        return False


def _name(frame: FrameType) -> tuple[str | None, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_qualname


def _collated(batches: list[WholeBatch], *, collate_fn_map: Any = None) -> dict[str, Any]:
    """Return what `default_collate` makes of the rows."""
    torch, (batch,) = sys.modules["torch"], batches

    def stacked(values: Any) -> Any:
        if not isinstance(values, list | torch.Tensor) and values.dtype.kind in "biuf":
            values = torch.as_tensor(values)
        if isinstance(values, torch.Tensor):
            return values.contiguous()
        return torch.utils.data.default_collate(list(values))

    return {name: stacked(values) for name, values in batch.columns.items()}
