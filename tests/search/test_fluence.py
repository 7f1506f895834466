import numpy as np
import pytest

from reprocess.search.beam_search import search_beam
from reprocess.search.fit.fluence import measure_fluences
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate


def measure(header, bursts):
    result = search_beam(simulate(header, 83, bursts=bursts))
    events = result.events[~result.events["low_dm"]]
    assert len(events) == len(bursts)
    return measure_fluences(result.pyramid, events)


@pytest.mark.parametrize("fluence_jy_ms", [3, 10, 25])
def test_fluence_is_recovered_through_one_bit_saturation(fluence_jy_ms):
    shapes = [(250, 3), (450, 4), (700, 5), (350, 6), (550, 2)]
    bursts = [
        Burst(2 + 5 * index, dm, width_ms, fluence_jy_ms=fluence_jy_ms)
        for index, (dm, width_ms) in enumerate(shapes)
    ]
    measured, errors = measure(backends.survey(26), bursts).values()
    assert np.median(measured) == pytest.approx(fluence_jy_ms, rel=0.15)
    assert (np.abs(measured - fluence_jy_ms) < 3 * errors).all()


def test_components_are_summed():
    peaks = ((20.0, 0.8), (40.0, 0.6))
    (measured,), _ = measure(
        backends.survey(5), [Burst(2, 300, 3, fluence_jy_ms=9, components=peaks)]
    ).values()
    assert measured == pytest.approx(9, rel=0.2)


def test_fluence_is_averaged_over_the_whole_band():
    burst = Burst(2, 300, 4, fluence_jy_ms=6, band_mhz=(1374, 1520))
    (measured,), _ = measure(backends.survey(5), [burst]).values()
    band_average = 6 * burst.compute_spectrum(backends.survey()).mean()
    assert measured == pytest.approx(band_average, rel=0.2)


def test_a_receiver_of_unknown_gain_gives_no_fluence():
    assert np.isnan(measure(backends.askap(6), [Burst(2, 300, 4, 20)])["fluence_jy_ms"]).all()
