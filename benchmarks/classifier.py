"""The multi-input classifier: accuracy on fresh simulations, and time per candidate.

python -m benchmarks.classifier [--scale 4] [--model FILE] [--only accuracy|heavy|speed]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from reprocess.inference.classifier.cutouts import extract_cutouts
from reprocess.inference.classifier.network import Classifier, build_single_beam_snr
from reprocess.inference.model import load_model
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.beam_search import DEFAULT_SETTINGS, search_beam
from reprocess.search.events import EVENT
from reprocess.simulate import backends
from reprocess.simulate.burst import draw_band_edges, draw_burst
from reprocess.simulate.interference import HEAVY
from reprocess.simulate.noise import simulate
from reprocess.training.evaluation import (
    REFERENCE_SNR,
    ConfusionMatrix,
    format_summary,
    score_examples,
)
from reprocess.training.examples import Examples
from reprocess.training.injected_examples import find_injected_bursts
from reprocess.training.simulated_examples import simulate_scene_examples

SEED = 770104  # the shipped weights were trained with seed 0
# Only the first was among the backends of training. With each, how many scenes.
BACKENDS = {
    "survey, 96 channels, 1 bit": (backends.survey(40), 5),
    "512 channels, 1 bit": (backends.filterbank(40, 1517.75, -0.5, 512, 1e-3, 1), 5),
    "HTRU-like, 1024 channels, 2 bits": (backends.htru(25, tsamp_s=1024e-6), 5),
    "ASKAP-like, 336 channels, 8 bits": (backends.askap(60), 5),
}


def measure_accuracy(classifier: Classifier, scale: int) -> None:
    """Bursts of every kind, against interference made to get past the search."""
    tables = []
    heading = f"Above S/N {REFERENCE_SNR:g}"
    print(f"{heading:<34}{'bursts':>8}{'false':>7}{'recall':>9}{'accuracy':>10}")
    for k, (name, (header, n_scenes)) in enumerate(BACKENDS.items()):
        scenes = [simulate_scene_examples(SEED + k, i, header) for i in range(n_scenes * scale)]
        examples = Examples.join(scenes).select_contested()
        sweeps = examples.cutouts.get_fit_feature("sweep_widths")
        tables.append(score_examples(classifier, examples).assign(sweep_widths=sweeps))
        _print_row(name, tables[-1])
    scored = pd.concat(tables, ignore_index=True)
    _print_row("all", scored)
    _print_row("sweep of 2 widths or more", scored[scored["sweep_widths"] >= 2])
    _print_row("sweep under 2 widths", scored[scored["sweep_widths"] < 2])
    print(f"\n{format_summary(scored)}\n")


def measure_heavy_rfi(classifier: Classifier, scale: int) -> None:
    """One survey beam under the simulator's heavy interference, with everyday bursts."""
    header, rng = backends.survey(300), np.random.default_rng(SEED)
    interference = replace(HEAVY, perytons_per_minute=0)  # only other beams can tell those
    groups = {"S/N 8": ((8, 8), "plain"), "S/N 10 to 30": ((10, 30), None)}
    groups["quarter band, S/N 11 to 16"] = ((11, 16), "plain")
    for name, (snr, kind) in groups.items():
        parts = []
        for _ in range(2 * scale):
            seed = int(rng.integers(2**31))
            bursts = [draw_burst(rng, header, t, snr=snr, kind=kind) for t in range(2, 294, 4)]
            if "quarter" in name:
                bursts = [replace(b, band_mhz=draw_band_edges(rng, header, 0.25)) for b in bursts]
            observation = simulate(header, seed, interference)
            parts.append(find_injected_bursts(observation, bursts, seed, "", DEFAULT_SETTINGS))
        passed = score_examples(classifier, Examples.join(parts))["passed"]
        print(f"Heavy interference, {name}: {passed.sum()} pass of {len(passed)} found")

    parts = []
    for _ in range(6 * scale):
        result = search_beam(simulate(header, int(rng.integers(2**31)), interference))
        parts.append(Examples.from_events(result.pyramid, result.events, is_burst=False, kind=""))
    false_triggers = Examples.join(parts)
    passed = score_examples(classifier, false_triggers)["passed"]
    print(
        f"Heavy interference, {len(parts) * header.duration_s / 3600:.1f} beam-hours: "
        f"{len(false_triggers)} false events, {len(passed)} with a sweep, {passed.sum()} pass\n"
    )


def measure_speed(classifier: Classifier, scale: int) -> None:
    """Cut-out, views and network, on samples that are in memory, as after a search."""
    print(f"{'CPU ms per candidate':<34}{'cut-out':>8}{'views and network':>19}")
    headers = {"96 channels": backends.survey(8), "336 channels": backends.askap(8)}
    for name, header in (headers | {"1024 channels": backends.htru(1)}).items():
        rng, events = np.random.default_rng(SEED), np.zeros(1000 * scale, EVENT)
        events["time_s"] = np.sort(rng.uniform(0.1, 0.5, len(events))) * header.duration_s
        events["dm"], events["snr"] = rng.uniform(20, 300, len(events)), 10
        events["width_ms"] = rng.uniform(0.5, 8, len(events))
        events["freq_lo_mhz"], events["freq_hi_mhz"] = header.freqs_mhz[[-1, 0]]
        pyramid = Pyramid(simulate(header, SEED))
        for _ in range(2):  # the first pass reads the samples, and traces the network
            times = [time.process_time()]
            cutouts = extract_cutouts(pyramid, events)
            times.append(time.process_time())
            classifier.compute_probability(
                classifier.compute_features(cutouts), build_single_beam_snr(events["snr"])
            )
            times.append(time.process_time())
        cut_ms, network_ms = 1000 * np.diff(times) / len(events)
        print(f"{name:<34}{cut_ms:>8.3f}{network_ms:>19.3f}")


def _print_row(name: str, scored: pd.DataFrame) -> None:
    bright = scored[scored["snr"] > REFERENCE_SNR]
    c, n_bursts = ConfusionMatrix.from_scores(bright), bright["is_burst"].sum()
    print(f"{name:<34}{n_bursts:>8}{len(bright) - n_bursts:>7}{c.recall:>9.2%}{c.accuracy:>10.2%}")


def main() -> None:
    parts = {"accuracy": measure_accuracy, "heavy": measure_heavy_rfi, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="this many times the examples")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    classifier = load_model(args.model).classifier
    for name in [args.only] if args.only else parts:
        parts[name](classifier, args.scale)


if __name__ == "__main__":
    main()
