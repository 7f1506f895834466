"""`reprocess status` and `compact`."""

import argparse

from reprocess.cli.catalog_options import add_command
from reprocess.core.terminal import escape_control_characters, print_table


def register(commands: argparse._SubParsersAction) -> None:
    add_command(commands, "status", "show what has been searched, and what failed", _show_status)
    add_command(commands, "compact", "merge a catalogue's parts after a killed run", _run_compact)


def _show_status(args: argparse.Namespace) -> None:
    from reprocess.catalog.query.status import COUNT_COLUMNS, get_status

    status = get_status(args.catalog)
    rows = [list(row.values()) for row in status.collections]
    totals = status.totals
    if len(rows) != 1:
        rows.append(["total", *totals.values()])
    print_table(["collection", *COUNT_COLUMNS], rows)
    if status.failures:
        print("\nFailed, and tried again by the next run:")
        for failure in status.failures:
            print(escape_control_characters("  {collection}/{file}: {message}".format_map(failure)))
        if more := totals["failed"] - len(status.failures):
            print(f"  and {more} more: reprocess query --sql \"FROM files WHERE status='failed'\"")
    if status.last_run:
        print(
            "\n"
            + escape_control_characters(
                "Last run, {started:%F %T} UTC: {command}".format_map(status.last_run)
            )
        )
    if status.unfinished:
        print(f"`reprocess {status.unfinished}` has changed only part of the catalogue so far.")


def _run_compact(args: argparse.Namespace) -> None:
    from reprocess.catalog.storage.compact import compact_catalog

    compact_catalog(args.catalog)
