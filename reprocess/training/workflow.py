"""Train a model, or evaluate one, on the user's data or on simulated scenes."""

import logging
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from reprocess.catalog.storage import layout
from reprocess.errors import ReprocessError
from reprocess.inference.model import Model, load_model
from reprocess.inference.runtime import Weights, save_weights
from reprocess.pipeline.job import Source
from reprocess.pipeline.settings import Settings
from reprocess.training.catalog_examples import CatalogExamples, search_sample
from reprocess.training.classifier_training import train_classifier
from reprocess.training.comparison import OperatingCurve, format_comparison
from reprocess.training.evaluation import format_summary, score_examples
from reprocess.training.examples import Examples
from reprocess.training.settings import ExampleSettings, TrainSettings
from reprocess.training.simulated_examples import simulate_examples
from reprocess.training.stored_examples import query_background_hours
from reprocess.training.sweep_training import train_sweep

log = logging.getLogger(__name__)

HELD_OUT_FRACTION = 0.2  # of the pointings, for the metrics that `train` prints
SCENES_WITHOUT_DATA, SCENES_WITH_DATA, SCENES_TO_EVALUATE = 900, 50, 30
FIRST_EVALUATION_SCENE = 10**6  # above any index that training uses


def train_model(
    sources: list[Source],
    output: Path,
    settings: Settings,
    example_settings: ExampleSettings,
    training: TrainSettings,
) -> str:
    """Write a model with both networks. Returns a report on the held-out pointings, if any.

    The model in `settings` is fine-tuned. With no `sources` and no model named there, training
    starts from scratch on simulations.
    """
    output.parent.mkdir(parents=True, exist_ok=True)
    base = load_model(settings.classify.model)
    weights, report = dict(base.weights), ""
    with _open_user_data(sources, settings, example_settings) as user_data:
        training_set = held_out = None
        if user_data:
            training_set, held_out = user_data.build_examples().split(
                HELD_OUT_FRACTION, example_settings.seed, min_count=1
            )
        pointings = sorted(set(training_set.table["pointing"])) if training_set else []
        if training.networks != "sweep":
            weights["classifier"] = _train_classifier(
                base, training_set, pointings, example_settings, training
            )
            if user_data and held_out:
                report = _compare_models(base, Model(weights), held_out, user_data.catalog)
            elif user_data:
                log.warning("With one pointing, none could be held out to measure the result on")
        if training.networks != "classifier":
            weights["sweep"] = train_sweep(
                example_settings.seed,
                training.sweep_steps,
                training.sweep_architecture,
                training.sweep_recipe,
                pyramids=user_data.sample_backgrounds(pointings) if user_data else (),
                start=base.weights["sweep"] if user_data or base.path else None,
            )
    save_weights(output, weights)
    return report


def evaluate_model(
    sources: list[Source], settings: Settings, example_settings: ExampleSettings
) -> pd.DataFrame:
    """The classifier's scores on pointings or scenes that it was not trained on."""
    model = load_model(settings.classify.model)
    with _open_user_data(
        sources, settings, example_settings, _get_training_pointings(model)
    ) as user_data:
        parts = [user_data.build_examples()] if user_data else []
    default = 0 if parts else SCENES_TO_EVALUATE
    n_scenes = default if example_settings.scenes is None else example_settings.scenes
    parts += simulate_examples(
        example_settings.seed, range(FIRST_EVALUATION_SCENE, 10**7)[:n_scenes]
    )
    return score_examples(model.classifier, Examples.join(parts))


def _compare_models(old: Model, new: Model, held_out: Examples, catalog: Path) -> str:
    pointings = sorted(set(held_out.table["pointing"]))
    before, after = (score_examples(model.classifier, held_out) for model in (old, new))
    comparison = format_comparison(
        OperatingCurve.from_scores(before),
        OperatingCurve.from_scores(after),
        query_background_hours(catalog, pointings),
    )
    return f"Pointings held out: {len(pointings)}\n{format_summary(after)}\n\n{comparison}\n"


def _train_classifier(
    base: Model,
    user_data: Examples | None,
    pointings: list[str],
    example_settings: ExampleSettings,
    training: TrainSettings,
) -> Weights:
    # Clean data has few false triggers. On it alone, the network would learn to pass everything.
    default = SCENES_WITH_DATA if user_data else SCENES_WITHOUT_DATA
    n_scenes = default if example_settings.scenes is None else example_settings.scenes
    scenes = simulate_examples(example_settings.seed, range(n_scenes))
    groups = [Examples.join(parts) for parts in ([user_data] if user_data else [], scenes) if parts]
    start = base.classifier if user_data or base.path else None
    weights = train_classifier(groups, training, example_settings.seed, start).export_weights()
    trained_on = sorted({*pointings, *_get_training_pointings(base)}) if user_data else []
    return replace(weights, config=weights.config | {"trained_on": trained_on})


def _get_training_pointings(model: Model) -> list[str]:
    return model.weights["classifier"].config.get("trained_on", [])


@contextmanager
def _open_user_data(
    sources: list[Source],
    settings: Settings,
    example_settings: ExampleSettings,
    excluded: Collection[str] = (),
) -> Iterator[CatalogExamples | None]:
    """A catalogue is used as it is. Anything else is first searched into a temporary one."""
    catalogs = [Path(source) for source in sources if layout.is_catalog(source)]
    if catalogs and len(sources) > 1:
        raise ReprocessError(f"{catalogs[0]} is a catalogue: give it alone")
    if catalogs or not sources:
        yield CatalogExamples(catalogs[0], example_settings, excluded) if catalogs else None
        return
    with tempfile.TemporaryDirectory(prefix="reprocess-") as directory:
        settings = replace(settings, run=replace(settings.run, catalog=Path(directory)))
        search_sample(sources, settings, example_settings)
        yield CatalogExamples(Path(directory), example_settings, excluded)
