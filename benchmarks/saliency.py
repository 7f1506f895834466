"""How good the saliency fit is, on simulated backends that go through the digitiser.

    python -m benchmarks.saliency [--bursts N] [--seed S] [--model FILE]

Each burst is explained from a trigger with its true time, width and S/N. The percentages are of all
bursts, whether or not the network found them.
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from reprocess.core.header import Header
from reprocess.inference.model import Model, load_model
from reprocess.inference.saliency.maps import compute_saliency
from reprocess.inference.saliency.sweep_view import View
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.events import EVENT
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, compute_sweep_s, draw_burst
from reprocess.simulate.interference import MILD, NONE
from reprocess.simulate.noise import simulate

# A header, the fraction of --bursts that it gets, and ranges that keep its simulation short.
BACKENDS = {
    "96 channels, 1 bit": (backends.survey(), 1.0, (30, 3000), (0.5, 20)),
    "336 channels, 8 bits": (backends.askap(), 0.5, (30, 3000), (1, 20)),
    "1024 channels, 2 bits": (backends.htru(tsamp_s=256e-6), 0.15, (30, 1500), (0.5, 4)),
    "3328 channels, 2 bits": (
        backends.wideband(npol=1, intensity_pols=(0,), tsamp_s=1024e-6),
        0.1,
        (30, 300),
        (1, 6),
    ),
}
IMPULSES_PER_VIEW = 2  # of S/N 6 to 150, and 0.2 to 50 ms long


def simulate_burst(header: Header, burst: Burst, seed: int, impulses: bool, empty: bool = False):
    """A stretch that holds the burst's view, the burst's trigger, and its ideal S/N."""
    width_s = burst.compute_recorded_width_s(header)
    view_s = 150 * max(width_s, 2 * header.tsamp_s)
    duration_s = view_s + 1.3 * compute_sweep_s(header, burst.dm)
    header = replace(header, n_samples=round(duration_s / header.tsamp_s))
    burst = replace(burst, time_s=view_s / 2)
    rate = IMPULSES_PER_VIEW * 60 / max(view_s, 0.5)
    site = replace(MILD, impulses_per_minute=rate) if impulses else NONE
    observation = simulate(header, seed, site, [] if empty else [burst])
    trigger = np.zeros(1, EVENT)
    trigger["time_s"], trigger["dm"], trigger["width_ms"] = burst.time_s, burst.dm, width_s * 1e3
    trigger["snr"] = 7 if empty else observation.snr_ideal[0]
    return Pyramid(observation), trigger


def measure_bursts(model: Model, name: str, n: int, seed: int) -> Iterator[dict]:
    header, fraction, dms, widths_ms = BACKENDS[name]
    rng = np.random.default_rng(seed)
    for _ in range(max(round(n * fraction), 1)):
        burst = draw_burst(rng, header, dm=dms, width_ms=widths_ms, snr=(10, 50))
        while compute_sweep_s(header, burst.dm) < 3 * burst.compute_recorded_width_s(
            header
        ):  # as good as DM 0
            burst = draw_burst(rng, header, dm=dms, width_ms=widths_ms, snr=(10, 50))
        seeds = rng.integers(1 << 30, size=2)
        pyramid, trigger = simulate_burst(header, burst, seeds[0], impulses=True)
        (fit,) = compute_saliency(pyramid, trigger, model)
        started = time.process_time()  # again, now that the data is made
        compute_saliency(pyramid, trigger, model)
        seconds = time.process_time() - started
        image = View.from_arrays(fit.arrays).image
        saliency = model.sweep.compute_integrated_gradients(image)
        change = np.diff(model.sweep.score(np.stack([0 * image, image])))[0]
        wrong = trigger.copy()
        wrong["dm"] *= rng.choice([0.8, 1.2])
        (offset_fit,) = compute_saliency(pyramid, wrong, model)
        (noise,) = compute_saliency(
            *simulate_burst(header, burst, seeds[1], bool(seeds[1] % 2), True), model
        )

        tolerance = 0.02 * burst.dm + burst.compute_recorded_width_s(header) / compute_sweep_s(
            header, 1.0
        )
        ideal = trigger["snr"][0]
        yield {
            "backend": name,
            "DM right": abs(fit.dm - burst.dm) <= tolerance,
            "within 2 errors": abs(fit.dm - burst.dm) <= 2 * fit.dm_err,
            "DM right, trigger 20% off": abs(offset_fit.dm - burst.dm) <= tolerance,
            "S/N within 15% or 2": abs(fit.snr - ideal) <= max(0.15 * ideal, 2),
            "no burst: S/N under 7": noise.snr < 7,
            "map sums to change within 5%": abs(saliency.sum() - change) <= 0.05 * abs(change),
            "S/N / ideal": fit.snr / ideal,
            "no burst: S/N": noise.snr,
            "no burst: map contrast": noise.snr_map,
            "ms": 1e3 * seconds,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bursts", type=int, default=200, help="on the 96-channel backend")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", type=Path)
    args = parser.parse_args()
    model = load_model(args.model)
    rows = pd.DataFrame(
        r for name in BACKENDS for r in measure_bursts(model, name, args.bursts, args.seed)
    )
    groups = pd.concat([rows, rows.assign(backend="all")]).groupby("backend", sort=False)
    percentages = groups[list(rows.select_dtypes(bool))].mean().mul(100).add_suffix(", %")
    medians = groups[list(rows.select_dtypes(float))].median().add_suffix(", median")
    table = pd.concat([groups.size().rename("bursts"), percentages, medians], axis=1)
    print(table.T.round(2).to_string())


if __name__ == "__main__":
    main()
