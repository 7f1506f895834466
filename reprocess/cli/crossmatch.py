"""`reprocess crossmatch`: match an existing catalogue's candidates with known pulsars."""

import argparse

from reprocess.cli.catalog_options import add_command
from reprocess.cli.options import add_setting_options, parse_settings
from reprocess.crossmatch.settings import SkySettings
from reprocess.errors import ReprocessError


def register(commands: argparse._SubParsersAction) -> None:
    summary = "match the candidates with a pulsar catalogue again"
    parser = add_command(commands, "crossmatch", summary, _run_crossmatch)
    add_setting_options(parser, SkySettings)


def _run_crossmatch(args: argparse.Namespace) -> None:
    from reprocess.catalog.query import api
    from reprocess.catalog.storage import layout, provenance
    from reprocess.catalog.storage.rewrite import rewrite_tables
    from reprocess.crossmatch.annotate import match_sources
    from reprocess.crossmatch.psrcat import find_psrcat

    root = layout.get_catalog_root(args.catalog)
    psrcat = find_psrcat(parse_settings(args, SkySettings))
    if psrcat is None:  # continuing would erase the stored names
        raise ReprocessError("there is no pulsar catalogue to match with; nothing was changed")
    changes = {"candidates": lambda stored: match_sources(stored.candidates, psrcat)}
    rewrite_tables(root, changes, "crossmatch")
    settings = layout.read_description(root)["settings"]
    weights = settings.get("weights", "")
    provenance.record_run(root, settings, weights=weights, psrcat_version=psrcat.version)
    (counts,) = api.query_records(
        root,
        "SELECT count(known_source) AS named, count(*) AS accepted,"
        " count(DISTINCT known_source) AS n FROM candidates WHERE accepted",
    )
    print("{named} of {accepted} accepted candidates are of {n} known sources".format(**counts))
