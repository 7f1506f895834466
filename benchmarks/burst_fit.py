"""How often the errors of `reprocess fit` cover the truth, in simulated 1-bit survey data."""

import argparse
import math
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from reprocess.analysis.burst_fit.candidate import fit_burst, measure_fluence_jy_ms
from reprocess.analysis.burst_fit.measure import SCATTERING_REFERENCE_MHZ, Measurement
from reprocess.core.dispersion import compute_delay_s
from reprocess.core.terminal import print_table
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from reprocess.simulate.backends import survey
from reprocess.simulate.burst import SCATTERING_INDEX, Burst, draw_log_uniform
from reprocess.simulate.noise import simulate

HEADER = survey(3.0)
TARGETS = {"dm": 0.01, "scattering": 0.2}  # the largest relative deviation

CASES: dict[str, Callable[[np.random.Generator], Burst]] = {
    # Half have no scattering, and in many of the others it is too weak to detect.
    "single": lambda rng: Burst(
        time_s=rng.uniform(1.2, 1.4),
        dm=rng.uniform(100, 700),
        width_ms=draw_log_uniform(rng, 1.5, 10),
        scattering_ms=rng.integers(2) * draw_log_uniform(rng, 0.3, 10),
        spectral_index=rng.uniform(-3, 3),
        fluence_jy_ms=draw_log_uniform(rng, 5, 15),
    ),
    "scattered": lambda rng: Burst(rng.uniform(1.2, 1.4), 500, 2, snr=20, scattering_ms=6),
    "drifting": lambda rng: Burst(
        *(rng.uniform(1.2, 1.4), 560, 2, 20),
        components=((8, 1), (16, 1)),
        envelope_mhz=(1455, 100),
        drift_mhz_per_ms=-10,
    ),
    "saturated": lambda rng: Burst(
        rng.uniform(1.2, 1.4), 375, 4, scattering_ms=2, fluence_jy_ms=draw_log_uniform(rng, 30, 300)
    ),
}


def measure_burst(burst: Burst, seed: int) -> tuple[int, dict[str, tuple[Measurement, float]]]:
    """The number of components, and {quantity: (measurement, truth)}."""
    result = search_beam(simulate(HEADER, seed, bursts=[burst]), SearchSettings(dm_max=1000))
    event = result.events[result.events["snr"].argmax()]
    posterior = fit_burst(result.pyramid, event["time_s"], event["dm"], event["width_ms"] / 1e3)
    top_mhz = HEADER.ref_freq_mhz
    scaling = (SCATTERING_REFERENCE_MHZ / HEADER.freqs_mhz.mean()) ** SCATTERING_INDEX
    return len(posterior.model.components), {
        "dm": (posterior.measure_dm(), burst.dm),
        "time": (
            posterior.measure_time_s(0, math.inf, top_mhz),
            burst.time_s + compute_delay_s(burst.dm, math.inf, top_mhz),
        ),
        "width": (posterior.measure_width_ms(0), burst.width_ms),
        "scattering": (posterior.measure_scattering_ms(), burst.scattering_ms * scaling),
        "drift": (posterior.measure_drift_mhz_per_ms(), burst.drift_mhz_per_ms),
        "fluence": (measure_fluence_jy_ms(posterior, HEADER), burst.fluence_jy_ms or 0),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--count", type=int, default=24, help="bursts of each case")
    args = parser.parse_args()
    for case in args.cases or CASES:
        results, correct_count, start_s = defaultdict(list), 0, time.process_time()
        for seed in range(args.count):
            burst = CASES[case](np.random.default_rng(seed))
            component_count, quantities = measure_burst(burst, seed)
            correct_count += component_count == 1 + len(burst.components)
            for name, ((value, error), truth) in quantities.items():
                if truth:
                    results[name].append(((value - truth) / error, value / truth - 1))
        seconds = (time.process_time() - start_s) / args.count
        print(
            f"\n{case}: {correct_count} of {args.count} component counts, {seconds:.1f} CPU s each"
        )
        rows = []
        for name, values in results.items():
            sigmas, deviations = np.array(values).T
            covered = [int((abs(sigmas) < limit).sum()) for limit in (1, 2, 3)]
            on_target = int((abs(deviations) < TARGETS[name]).sum()) if name in TARGETS else None
            rows.append((name, len(sigmas), *covered, f"{np.nanmedian(sigmas):+.1f}", on_target))
        print_table(["quantity", "bursts", "1σ", "2σ", "3σ", "median σ", "on target"], rows)


if __name__ == "__main__":
    main()
