"""The `arrowset` command: arguments in, text out."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from arrowset.cli.arguments import parser
from arrowset.cli.output import show
from arrowset.errors import ArrowsetError
from arrowset.exports.display import printable


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit code is 0 on success, 1 on an error, 2 on wrong usage and 130 on Ctrl-C."""
    arguments = parser().parse_args(argv)
    try:
        show(arguments.run(arguments), arguments.json)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ArrowsetError, OSError) as error:
        print("arrowset: error:", "\n  ".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("arrowset: interrupted", file=sys.stderr)
        return 130
    return 0
