"""`reprocess plot`."""

import argparse
from pathlib import Path

from reprocess.archive.collection import sanitize_name
from reprocess.catalog.outputs import check_output
from reprocess.cli.catalog_options import add_command
from reprocess.core.settings_parser import expand_home
from reprocess.errors import ReprocessError

_WATERFALL_OPTIONS = ("dm", "tscrunch", "fscrunch", "window", "all_beams")


def register(commands: argparse._SubParsersAction) -> None:
    summary = "draw a candidate, any time in a file, or a pointing"
    plot = add_command(commands, "plot", summary, _run_plot)
    add = plot.add_mutually_exclusive_group(required=True).add_argument
    add("candidate_id", nargs="?", metavar="CANDIDATE_ID", help="as `reprocess query` lists it")
    add("--file", help="a path, or the name of a searched file; needs --time and --dm")
    add("--pointing", metavar="NAME", help="draw DM against time, beam by beam")
    add = plot.add_argument
    add("-o", "--output", type=Path, help=".png, .pdf or .svg (default: CANDIDATE_ID.png)")
    waterfall = plot.add_argument_group("waterfall", "any of these draws from the raw data")
    add = waterfall.add_argument
    add("--time", type=float, metavar="S", help="in the highest channel, from the start of --file")
    add("--dm", type=float, metavar="X", help="default: the candidate's")
    add("--tscrunch", type=int, metavar="N", help="samples per time bin (default: by the width)")
    add("--fscrunch", type=int, metavar="N", help="channels per row (default: by the S/N)")
    add_sample_options(waterfall)
    networks = plot.add_argument_group("networks")
    kinds = networks.add_mutually_exclusive_group()
    for kind, summary in {
        "saliency": "draw the sweep raw, smoothed and as a saliency map",
        "activations": "draw the activations of the classifier's layers",
    }.items():
        kinds.add_argument(f"--{kind}", action="store_const", const=kind, dest="kind", help=summary)
    networks.add_argument(
        "--model", type=Path, metavar="FILE", help="default: the one that scored the candidate"
    )


def add_sample_options(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--window", type=float, metavar="S", help="seconds of data, centred on the pulse")
    add("--all-beams", action="store_true", default=None, help="every beam of the pointing")
    add("--archive", default="", help="a directory or URL of collections, if the data have moved")


def _run_plot(args: argparse.Namespace) -> None:
    from reprocess.analysis.raw_data.waterfall import WaterfallOptions
    from reprocess.report import plot

    _check_combination(args)
    options = WaterfallOptions(args.dm, args.tscrunch, args.fscrunch, args.window)
    all_beams = bool(args.all_beams)
    if args.pointing is not None:
        plot.plot_pointing(args.catalog, args.pointing, output := _get_output(args, args.pointing))
    elif args.file is not None:
        output = _get_output(args, f"{Path(args.file).name}-t{args.time:.7g}")
        plot.plot_file(args.catalog, args.file, args.time, output, options, all_beams, args.archive)
    else:
        candidate = plot.load_candidate(args.catalog, args.candidate_id)
        output = _get_output(args, candidate.stem)
        if args.kind:
            from reprocess.report.networks import plot_activations, plot_saliency

            plot_network = plot_saliency if args.kind == "saliency" else plot_activations
            plot_network(args.catalog, candidate, args.model, output, args.archive)
        else:
            plot.plot_candidate(args.catalog, candidate, output, options, all_beams, args.archive)
    print(output)


def _check_combination(args: argparse.Namespace) -> None:
    if args.file is not None and None in (args.time, args.dm):
        raise ReprocessError("--file needs --time and --dm")
    if args.file is None and args.time is not None:
        raise ReprocessError("--time needs --file")
    if args.kind and args.candidate_id is None:
        raise ReprocessError(f"--{args.kind} needs a CANDIDATE_ID")
    if (given := _list_waterfall_options(args)) and (args.kind or args.pointing is not None):
        option = given[0].replace("_", "-")
        raise ReprocessError(f"--{option} cannot be combined with --{args.kind or 'pointing'}")


def _list_waterfall_options(args: argparse.Namespace) -> list[str]:
    return [name for name in _WATERFALL_OPTIONS if getattr(args, name) is not None]


def _get_output(args: argparse.Namespace, stem: str) -> Path:
    """Each kind of figure has its own default name, so that one does not replace another."""
    from reprocess.report.figures.style import check_format

    is_waterfall = bool(args.candidate_id and _list_waterfall_options(args))
    kind = args.kind or ("all-beams" if args.all_beams else "waterfall" * is_waterfall)
    default = Path(sanitize_name("-".join(filter(None, (stem, kind)))) + ".png")
    output = expand_home(args.output or default)
    if output.is_dir():
        output /= default
    check_output(output, [args.catalog, args.model, args.file])
    check_format(output)
    return output
