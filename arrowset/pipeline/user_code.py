"""Tell the user's own code from installed packages and the standard library."""

from __future__ import annotations

import os
from functools import cache

_LIBRARIES = tuple(
    os.path.dirname(os.path.realpath(path)) + os.sep for path in (os.__file__, os.path.dirname(__file__))
)


@cache
def is_installed(filename: str) -> bool:
    """Whether a source file belongs to Python, to arrowset, or to a package that is not an editable install."""
    if filename.startswith("<"):
        return filename.startswith("<frozen")
    path = os.path.realpath(filename)
    return path.startswith(_LIBRARIES) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
