"""`reprocess flag`."""

import argparse

from reprocess.cli.catalog_options import add_command
from reprocess.core.terminal import print_table

_PRINTED_FLAG_LIMIT = 20
_PRINTED_COLUMNS = ("collection", "file", "from_s", "to_s", "reason")


def register(commands: argparse._SubParsersAction) -> None:
    summary = "exclude files, or intervals of them, from results and exposure"
    parser = add_command(commands, "flag", summary, _change_flags)
    add = parser.add_argument
    add("pattern", metavar="FILE_PATTERN", help="searched files, such as 'PM0141_*'")
    add("--collection", metavar="PATTERN", help="only the files of these collections")
    add("--reason", default="", metavar="TEXT", help="required, except with --undo")
    add("--from", dest="from_s", type=float, metavar="S", help="seconds from each file's start")
    add("--to", dest="to_s", type=float, metavar="S", help="default: the end of each file")
    add("--undo", action="store_true", help="withdraw the flags that lie within --from to --to")


def _change_flags(args: argparse.Namespace) -> None:
    from reprocess.catalog.query.flags import flag_files, unflag_files

    selection = {"collection": args.collection, "from_s": args.from_s, "to_s": args.to_s}
    if args.undo:
        rows = unflag_files(args.catalog, args.pattern, **selection)
    else:
        rows = flag_files(args.catalog, args.pattern, args.reason, **selection)
    printed = rows[:_PRINTED_FLAG_LIMIT]
    print_table(_PRINTED_COLUMNS, ([row[name] for name in _PRINTED_COLUMNS] for row in printed))
    print(f"Flags {'withdrawn' if args.undo else 'added'}: {len(rows)}.")
