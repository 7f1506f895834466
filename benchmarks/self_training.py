"""Training with no labels, on a kind of RFI that is not in the shipped model's training.

The last table counts the false events of the real search, which training never sees as such.
"""

import argparse
import secrets
import tempfile
from pathlib import Path

import numpy as np

import reprocess
from reprocess.core.header import Header
from reprocess.core.terminal import print_table
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.inference.model import load_model
from reprocess.pipeline.settings import read_settings
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, draw_log_uniform
from reprocess.simulate.interference import MILD
from reprocess.simulate.noise import simulate
from reprocess.training import stored_examples
from reprocess.training.catalog_examples import CatalogExamples, search_sample
from reprocess.training.comparison import RECALLS, OperatingCurve
from reprocess.training.evaluation import score_examples
from reprocess.training.examples import Examples
from reprocess.training.settings import ExampleSettings, TrainSettings
from reprocess.training.workflow import train_model

POINTING_COUNT, POINTING_S, RADAR_INTERVAL_S = 10, 120.0, 2.0
TONE_COUNT, TONE_WIDTH_MHZ = 8, 12.0


def draw_stepped_radar(rng: np.random.Generator, header: Header, time_s: float) -> list[Burst]:
    """Tones that step up or down the band, at equal intervals of time and frequency."""
    width_ms, direction = draw_log_uniform(rng, 4, 12), rng.choice([-1, 1])
    step_s = direction * width_ms / 1000 * rng.uniform(0.7, 2)
    snr = draw_log_uniform(rng, 5, 9)
    lowest_mhz = header.freqs_mhz.min() + rng.uniform(0, 20)
    return [
        Burst(time_s + k * step_s, 0, width_ms, snr, band_mhz=(low_mhz, low_mhz + TONE_WIDTH_MHZ))
        for k, low_mhz in enumerate(lowest_mhz + 3 * TONE_WIDTH_MHZ * np.arange(TONE_COUNT))
    ]


def write_survey(directory: Path, seed: int, scale: float) -> None:
    """Single-beam pointings with no bursts, so that every accepted event is false."""
    rng = np.random.default_rng(seed)
    directory.mkdir()
    for index in range(max(round(POINTING_COUNT * scale), 2)):
        header = backends.survey(POINTING_S, 1e-3, backend="", start_s=1000.0 * index)
        times_s = np.arange(1, POINTING_S - 1, RADAR_INTERVAL_S).tolist()
        tones = [tone for time_s in times_s for tone in draw_stepped_radar(rng, header, time_s)]
        observation = simulate(header, int(rng.integers(2**31)), MILD, tones)
        write_psrfits(directory / f"{index}.sf", observation)


def compare_on_real_search(catalog: Path, model_path: Path, settings: ExampleSettings) -> None:
    """The held-out pointings' candidates take the place of their background events."""
    candidates = reprocess.query(
        catalog,
        "SELECT *, candidate_id AS id, false AS is_burst, 'background' AS kind FROM candidates "
        "WHERE has_pictures AND (accepted OR reject_reason = 'classifier')",
    )
    models = load_model(), load_model(model_path)
    trained_on = models[1].weights["classifier"].config["trained_on"]
    candidates = candidates[~candidates["pointing"].isin(trained_on)]
    held_out = CatalogExamples(catalog, settings, trained_on).build_examples()
    false_events = stored_examples.load_examples(catalog, candidates)
    examples = Examples.join([held_out[held_out.is_burst], *false_events])
    old, new = (OperatingCurve.from_scores(score_examples(m.classifier, examples)) for m in models)
    print(f"False candidates in the held-out pointings, with {len(old.injections)} injections:")
    print_table(
        ["recall", "old model", "new model"],
        [[recall, old.count_false_at(recall), new.count_false_at(recall)] for recall in RECALLS],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: fresh")
    parser.add_argument("--scale", type=float, default=1.0, help="times the amount of data")
    parser.add_argument("--scenes", type=int, help="as for `reprocess train`")
    parser.add_argument("--steps", type=int, help="as for `reprocess train`")
    parser.add_argument("--bursts", type=int, default=ExampleSettings.bursts, help="the same")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, catalog, model = (Path(scratch, name) for name in ("data", "catalog", "model.npz"))
        write_survey(data, args.seed, args.scale)
        fractions = {"background_fraction": 1, "inject_fraction": 1}
        settings = read_settings({"catalog": catalog, **fractions})
        examples = ExampleSettings(args.seed, bursts=args.bursts, scenes=args.scenes)
        search_sample([data], settings, examples)
        training = TrainSettings(networks="classifier", steps=args.steps)
        print(f"--seed {args.seed} --scale {args.scale}")
        print(train_model([catalog], model, settings, examples, training))
        compare_on_real_search(catalog, model, examples)


if __name__ == "__main__":
    main()
