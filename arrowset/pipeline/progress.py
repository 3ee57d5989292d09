"""What the user sees of long work: a bar in terminals and notebooks, and notices everywhere."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

_DELAY = 0.3  # Work that ends sooner gets no bar, and pays nothing for one.


def _is_quiet() -> bool:
    return os.environ.get("ARROWSET_QUIET", "") not in ("", "0")


def announce(message: str) -> None:
    """Say something on standard error, above any bar."""
    if not _is_quiet() and sys.stderr is not None:
        write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
        write(f"arrowset: {message}", file=sys.stderr)


class Progress:
    """Shows how much is done, the rate and the time left. It stays out of logs."""

    def __init__(self, description: str, total: float | None, unit: str = "rows", done: float = 0) -> None:
        self._options: dict[str, Any] = {
            "desc": description,
            "total": total,
            "unit": unit if unit == "B" else f" {unit}",
        }
        self.total, self.done, self.initial, self.started = total, done, done, time.monotonic()
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._wanted = watched and not _is_quiet()
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: float) -> None:
        self.done += amount
        if self._bar is None and self._wanted and time.monotonic() - self.started > _DELAY:
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=self.initial, unit_scale=True, dynamic_ncols=True, smoothing=0, **self._options)
            self._bar.start_t -= time.monotonic() - self.started
        if self._bar is not None:
            self._bar.update(round(self.done) - self._bar.n)
