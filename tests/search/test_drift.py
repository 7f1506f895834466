import numpy as np

from reprocess.search.beam_search import search_beam
from reprocess.search.fit.drift import compute_dm_errors
from reprocess.search.settings import SearchSettings
from reprocess.simulate.backends import survey
from reprocess.simulate.burst import Burst, draw_burst
from reprocess.simulate.noise import simulate

HEADER = survey(2.0)
SEEDS = range(100, 130)


def draw_drifting_burst(rng):
    count, delay_ms, step_mhz = rng.integers(2, 5), rng.uniform(5, 12), rng.uniform(40, 90)
    centre_mhz = 1374 + step_mhz * (count - 1) / 2 + rng.uniform(-30, 30)
    return Burst(
        *(0.7, 560, 2, rng.uniform(18, 30)),
        components=tuple((delay_ms * index, rng.uniform(0.6, 1.2)) for index in range(1, count)),
        envelope_mhz=(centre_mhz, rng.uniform(80, 160)),
        drift_mhz_per_ms=-step_mhz / delay_ms,
    )


def measure_bursts(draw):
    """The bias of each burst's DM, and its error before and after the test for drift."""
    rows = []
    for seed in SEEDS:
        burst = draw(np.random.default_rng(seed))
        result = search_beam(simulate(HEADER, seed, bursts=[burst]), SearchSettings(dm_max=1000))
        events, index = result.events, result.events["snr"].argmax()
        error = compute_dm_errors(result.pyramid, events)[index]
        rows.append((events["dm"][index] - burst.dm, events["dm_err"][index], error))
    return np.array(rows).T


def test_dm_err_covers_the_bias_of_drifting_bursts():
    biases, before, after = measure_bursts(draw_drifting_burst)
    assert np.median(biases / before) > 5
    assert 0.5 < np.median(biases / after) < 1.2
    # In about a fifth, no sub-band isolates a component well enough to reveal the drift.
    assert np.mean(abs(biases) < 2 * after) >= 0.7


def test_other_bursts_keep_their_dm_err():
    _, before, after = measure_bursts(
        lambda rng: draw_burst(rng, HEADER, 0.7, dm=(200, 700), snr=(15, 40), width_ms=(1, 10))
    )
    assert np.mean(before == after) >= 0.9
