"""Recall, false events and speed of the direct search, on simulated survey data.

    python -m benchmarks.direct [--bursts N] [--clean-minutes M] [--seed S] [--model FILE]

The speed of Zhang et al.'s network is that of its forward pass alone, on segments that do not
overlap and at one time scale. Ours is that of the whole search, from packed samples to events.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from reprocess.formats.memory import InMemoryObservation
from reprocess.inference.direct_search import search_direct
from reprocess.inference.model import Model, load_model
from reprocess.inference.runtime import import_tensorflow
from reprocess.inference.saliency import zhang_network
from reprocess.inference.saliency.sweep_view import ROWS
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.settings import SearchSettings
from reprocess.simulate import backends
from reprocess.simulate.burst import compute_sweep_s, draw_burst
from reprocess.simulate.interference import HEAVY, MILD, NONE
from reprocess.simulate.noise import simulate

SETTINGS = SearchSettings()


def measure_recall(model: Model, n: int, seed: int) -> pd.DataFrame:
    """Bursts of every shape, DM 20 to 5000 and 0.5 to 40 ms wide, in mild interference."""
    rng = np.random.default_rng(seed)
    header, time_s, bursts = backends.survey(), 1.0, []
    while len(bursts) < n:
        burst = draw_burst(rng, header, time_s, dm=(20, 5000), snr=(8, 40))
        width_s = burst.compute_recorded_width_s(header)
        if compute_sweep_s(header, burst.dm) > 3 * width_s:  # else as good as DM 0
            bursts.append(burst)
            time_s += 1.5 * compute_sweep_s(header, burst.dm) + 30 * width_s + 0.5
    observation = simulate(backends.survey(time_s + 1), seed, MILD, bursts)
    events = search_direct(Pyramid(observation), model, SETTINGS)
    rows = []
    for burst, snr in zip(bursts, observation.snr_ideal, strict=True):
        width_s, sweep = burst.compute_recorded_width_s(header), compute_sweep_s(header, burst.dm)
        near = abs(events["time_s"] - burst.time_s) < 0.1 * sweep + 3 * width_s
        right = abs(events["dm"] / burst.dm - 1) < 0.1 + 2 * width_s / sweep
        rows.append({"snr": snr, "events": np.count_nonzero(near & right)})
    return pd.DataFrame(rows)


def count_false_events(model: Model, minutes: float, seed: int, interference) -> tuple[int, float]:
    """The number of events, and the CPU seconds per second of data."""
    header = backends.survey(60 * minutes)
    packed = simulate(header, seed, interference).read(0, header.n_samples).packed
    started = time.process_time()
    events = search_direct(Pyramid(InMemoryObservation(header, packed)), model, SETTINGS)
    return len(events), (time.process_time() - started) / header.duration_s


def measure_zhang_cost() -> float:
    """CPU seconds per second of survey data."""
    forward = import_tensorflow().function(zhang_network.build_zhang(), autograph=False)
    segments = np.ones((4, ROWS, zhang_network.BINS), np.float32)
    forward(segments)
    started = time.process_time()
    forward(segments)
    return (time.process_time() - started) / (4 * zhang_network.BINS * backends.survey().tsamp_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bursts", type=int, default=300)
    parser.add_argument("--clean-minutes", type=float, default=35.0)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", type=Path)
    args = parser.parse_args()
    model = load_model(args.model)

    bursts = measure_recall(model, args.bursts, args.seed)
    for low, high in ((8, 10), (10, 12), (12, 15), (15, 20), (20, 41), (12, 41)):
        counts = bursts.events[bursts.snr.between(low, high)]
        print(f"S/N {low} to {high}: found {(counts > 0).sum()} of {len(counts)}")
    print(f"bursts with more than one event: {(bursts.events > 1).sum()}")
    false, cost = count_false_events(model, args.clean_minutes, args.seed, NONE)
    print(f"clean data: {false} events in {args.clean_minutes:g} minutes")
    false, _ = count_false_events(model, args.clean_minutes / 7, args.seed, HEAVY)
    print(f"heavy interference, with perytons: {false} in {args.clean_minutes / 7:g} minutes")
    theirs, beam_s = measure_zhang_cost(), backends.survey().duration_s
    print(f"CPU s per survey beam: {cost * beam_s:.1f}; Zhang et al.: {theirs * beam_s:.0f}")
    print(f"speed ratio: {theirs / cost:.0f}")


if __name__ == "__main__":
    main()
