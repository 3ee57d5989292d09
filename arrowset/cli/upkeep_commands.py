"""Commands that look after datasets and the cache. Each docstring is the command's help."""

from __future__ import annotations

from argparse import Namespace

import arrowset
from arrowset.cli.data_commands import info, storage
from arrowset.cli.output import Said, counted, table
from arrowset.store import cache_usage
from arrowset.store.cache import cache_root
from arrowset.store.files import format_size


def verify(arguments: Namespace) -> Said:
    """Check every file against its checksum."""
    count = arrowset.verify(arguments.path, arguments.version, **storage(arguments))
    return Said(f"No damage in {counted(count, 'data file')} and their metadata.", {"files": count})


def history(arguments: Namespace) -> Said:
    """List a dataset's versions."""
    versions = arrowset.history(arguments.path, **storage(arguments))
    rows = [
        (
            entry.version,
            f"{entry.created:%Y-%m-%d %H:%M:%S}",
            entry.operation + " (vacuumed)" * entry.vacuumed,
            ", ".join(f"{name} " * (len(entry.num_rows) > 1) + f"{count:,}" for name, count in entry.num_rows.items()),
            ", ".join(entry.tags),
        )
        for entry in versions
    ]
    return Said(
        table(("version", "created (UTC)", "operation", "rows", "tags"), rows), [entry._asdict() for entry in versions]
    )


def tag(arguments: Namespace) -> Said:
    """Name a version, which also keeps it from vacuum."""
    number = arrowset.tag(
        arguments.path, arguments.name, arguments.version, delete=arguments.delete, **storage(arguments)
    )
    return Said(
        f"{arguments.name} {'no longer names' if arguments.delete else 'names'} version {number}.", {"version": number}
    )


def compact(arguments: Namespace) -> Said:
    """Merge small shards."""
    arrowset.compact(arguments.path, arguments.max_shard_size, **storage(arguments))
    return info(arguments)


def vacuum(arguments: Namespace) -> Said:
    """Remove old versions, and files that crashed writers left."""
    removed = arrowset.vacuum(arguments.path, arguments.older_than, dry_run=arguments.dry_run, **storage(arguments))
    versions, files = counted(len(removed.versions), "version"), counted(len(removed.files), "file")
    what = f"{versions} and {files}, {format_size(removed.bytes)}"
    return Said(f"{'Would remove' if arguments.dry_run else 'Removed'} {what}.", removed._asdict())


def cache(arguments: Namespace) -> Said:
    """Show what the cache holds, or prune it."""
    removed = cache_usage.prune(arguments.older_than.total_seconds(), arguments.dry_run) if arguments.prune else None
    usage = cache_usage.usage()
    rows = [(part, f"{count:,}", format_size(size), cache_usage.PARTS[part]) for part, (count, size) in usage.items()]
    text = f"{cache_root()}\n\n{table(('part', 'entries', 'size', 'what it holds'), rows)}"
    if removed is not None:
        text += f"\n\n{'Would remove' if arguments.dry_run else 'Removed'} {format_size(removed)}."
    parts = {part: {"entries": count, "bytes": size} for part, (count, size) in usage.items()}
    return Said(text, {"path": cache_root(), "parts": parts, "removed_bytes": removed})
