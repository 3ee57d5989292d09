"""The `split=` argument: "train", "train[:5%]", "train[10:]+test" or "all"."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from arrowset.errors import ArgumentError

_PART = re.compile(r"\s*([^\[\]]+?)\s*(?:\[\s*(-?[\d_]+%?)?\s*:\s*(-?[\d_]+%?)?\s*\])?\s*")


class Portion(NamedTuple):
    name: str
    start: str | None = None
    stop: str | None = None

    def rows(self, total: int) -> slice:
        def bound(text: str | None) -> int | None:
            if text is None or not text.endswith("%"):
                return text and int(text)  # type: ignore[return-value]
            share = int(text[:-1])
            return min(round(share * total / 100), total) if share >= 0 else max(total + round(share * total / 100), 0)

        return slice(bound(self.start), bound(self.stop))


def portions(split: str, names: Sequence[str]) -> list[Portion]:
    if split in names:
        return [Portion(split)]
    if split == "all":
        return list(map(Portion, names))
    found = []
    for text in split.split("+"):
        if not (match := _PART.fullmatch(text)):
            raise ArgumentError(f"split={split!r} is not of the form 'train', 'train[:5%]' or 'train[10:]+test'.")
        if match[1] not in names:
            raise ArgumentError(f"There is no split {match[1]!r}, only {list(names)}.")
        found.append(Portion(*match.groups()))
    return found
