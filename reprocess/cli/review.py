"""`reprocess review`."""

import argparse
import contextlib
import getpass
import logging
import socket
from pathlib import Path

from reprocess.cli.catalog_options import add_command, add_filters, build_filters
from reprocess.core.settings import check_range

log = logging.getLogger(__name__)

_MAX_EVENTS = 20_000  # the server holds them in memory, and scans them for each request
_DISAGREEMENTS_SQL = """
    SELECT event_id, label, labelled_by, status, labelled_at, comment FROM label_history
    WHERE status IN ('current', 'overruled')
    QUALIFY count(DISTINCT label) OVER (PARTITION BY event_id) > 1
    ORDER BY event_id, sequence, labelled_at
"""


def register(commands: argparse._SubParsersAction) -> None:
    review = add_command(commands, "review", "label events in a browser", _run_review)
    add = review.add_argument
    add("--user", metavar="NAME", help="recorded as labelled_by (default: your user name)")
    add("--port", type=int, help="default: the same at each start, if it is free")
    add("--limit", type=int, default=2000, metavar="N", help="events to offer (default: 2000)")
    add("--labelled", action="store_true", help="offer those with a label too")
    add("--archive", default="", metavar="LOCATION", help="where the raw data is, if it has moved")
    mode = review.add_mutually_exclusive_group().add_argument
    mode(
        "--blind",
        type=float,
        nargs="?",
        const=0.25,
        metavar="RATIO",
        help="mix in RATIO injections and background events per real event (default: 0.25)",
    )
    mode("--scores", action="store_true", help="print how each reviewer did in blind reviews")
    mode("--disagreements", action="store_true", help="list events whose reviewers disagree")
    add_filters(review, "An event is offered if any of its beams matches.")


def _run_review(args: argparse.Namespace) -> None:
    from reprocess.catalog.storage.layout import get_catalog_root
    from reprocess.report.review.blind import format_scores

    check_range(args, limit=(1, _MAX_EVENTS), port=(0, 65535), blind=(0.01, 10))
    catalog = get_catalog_root(args.catalog)
    if args.disagreements:
        _print_disagreements(catalog)
    elif args.scores or (_serve_queue(catalog, args) and args.blind):
        print(format_scores(catalog))


def _print_disagreements(catalog: Path) -> None:
    from reprocess.catalog.query.api import query_records
    from reprocess.core.terminal import print_table

    if rows := query_records(catalog, _DISAGREEMENTS_SQL):
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    else:
        log.info("No reviewers disagree.")


def _serve_queue(catalog: Path, args: argparse.Namespace) -> bool:
    """Serve until Ctrl-C. Returns False if there is nothing to review."""
    from reprocess.catalog.storage.records.labels import check_labels_writable
    from reprocess.report.review.queue import EmptyQueueError, load_review_queue
    from reprocess.report.review.server import HOST, ReviewServer
    from reprocess.report.review.session import ReviewSession

    check_labels_writable(catalog)
    labelled = args.labelled or bool(args.label or args.id)
    try:
        queue = load_review_queue(catalog, build_filters(args), args.limit, labelled, args.blind)
    except EmptyQueueError as error:
        log.info("Nothing to review: %s.", error)
        return False
    with (
        contextlib.closing(ReviewSession(catalog, queue)) as session,
        ReviewServer(session, args.user or getpass.getuser(), args.port, args.archive) as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        print(server.url, flush=True)
        log.info(
            "Open that address to review the queue of %d. Ctrl-C stops the server."
            "\nFrom another machine, first run:  ssh -N -L %s %s",
            *(len(queue.items), f"{server.port}:{HOST}:{server.port}", socket.gethostname()),
        )
        server.serve_forever()
    return True
