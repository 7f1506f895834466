"""`reprocess train`, `evaluate` and `rescore`."""

import argparse
import logging
from pathlib import Path
from typing import Any

from reprocess.archive.settings import ArchiveSettings
from reprocess.catalog.outputs import check_output
from reprocess.cli.catalog_options import add_command
from reprocess.cli.options import add_setting_options, parse_settings
from reprocess.crossmatch.settings import SkySettings
from reprocess.formats.settings import FormatSettings
from reprocess.inference.settings import ClassifySettings
from reprocess.pipeline.settings import SETTING_NAMES, Settings, read_settings
from reprocess.search.settings import SearchSettings
from reprocess.training.settings import ExampleSettings, TrainSettings

log = logging.getLogger(__name__)


def register(commands: argparse._SubParsersAction) -> None:
    summary = "train the networks on your own data, or with none on simulations"
    parser = _add_data_command(commands, "train", summary, "model.npz", TrainSettings)
    parser.set_defaults(handler=_run_train)

    summary = "measure the classifier on your own data, or with none on simulations"
    parser = _add_data_command(commands, "evaluate", summary, "evaluation.png")
    parser.set_defaults(handler=_run_evaluate)

    summary = "apply a model to a catalogue's stored cut-outs, with no new search"
    parser = add_command(commands, "rescore", summary, _run_rescore)
    parser.add_argument(
        "--model", metavar="FILE", help="from `reprocess train`; if unset, the shipped one"
    )


def _run_train(args: argparse.Namespace) -> None:
    examples, training = parse_settings(args, ExampleSettings), parse_settings(args, TrainSettings)
    sources, settings = _get_sources(args), _build_settings(args)
    output = _check_output_option(args, settings)
    from reprocess.training import workflow

    if report := workflow.train_model(sources, output, settings, examples, training):
        print(report)
    print(f"Wrote {output}. Give it as --model to `run`, `evaluate` or `rescore`.")


def _run_evaluate(args: argparse.Namespace) -> None:
    examples, sources, settings = (
        parse_settings(args, ExampleSettings),
        _get_sources(args),
        _build_settings(args),
    )
    output = _check_output_option(args, settings)
    from reprocess.report.figures.style import check_format
    from reprocess.training import workflow
    from reprocess.training.evaluation import format_summary
    from reprocess.training.evaluation_figure import plot_evaluation

    check_format(output)
    scored = workflow.evaluate_model(sources, settings, examples)
    print(format_summary(scored))
    if sources:
        log.info("A false trigger that was accepted counts as one only if you have labelled it.")
    plot_evaluation(scored, output)
    log.info("Wrote %s", output)


def _run_rescore(args: argparse.Namespace) -> None:
    settings = _build_settings(args)
    from reprocess.inference.model import load_model
    from reprocess.pipeline.rescore import rescore_catalog

    print(rescore_catalog(settings.run.catalog, load_model(settings.classify.model)))


def _add_data_command(
    commands: argparse._SubParsersAction, name: str, summary: str, output: str, *groups: type
) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        usage="%(prog)s [SOURCE... | --catalog DIR] [options]",
    )
    parser.add_argument(
        "sources", nargs="*", metavar="SOURCE", help="a catalogue, or anything that `run` takes"
    )
    parser.add_argument("--catalog", type=Path, metavar="DIR", help="a catalogue, with its labels")
    parser.add_argument(
        "--output", type=Path, default=Path(output), metavar="FILE", help=f"(default: {output})"
    )
    search_groups = (ArchiveSettings, FormatSettings, SearchSettings, SkySettings)
    add_setting_options(parser, *groups, ExampleSettings, ClassifySettings, *search_groups)
    return parser


def _check_output_option(args: argparse.Namespace, settings: Settings) -> Path:
    sources = [source.removeprefix("@") for source in args.sources]
    inputs = [*sources, args.catalog, settings.classify.model, settings.sky.psrcat]
    return check_output(args.output, inputs)


def _get_sources(args: argparse.Namespace) -> list[Any]:
    from reprocess.catalog.storage import layout

    return [*args.sources, *([layout.get_catalog_root(args.catalog)] if args.catalog else [])]


def _build_settings(args: argparse.Namespace) -> Settings:
    given = {name: value for name, value in vars(args).items() if value is not None}
    return read_settings({name: given[name] for name in SETTING_NAMES if name in given})
