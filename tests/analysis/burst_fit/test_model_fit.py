"""Known bursts in simulated 1-bit survey data, and real ones with published values."""

from dataclasses import replace

import numpy as np
import pytest

from reprocess.analysis.burst_fit.candidate import fit_burst, measure_fluence_jy_ms
from reprocess.errors import ReprocessError
from reprocess.formats.files import open_observation
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.beam_search import search_beam
from reprocess.search.settings import SearchSettings
from reprocess.simulate.backends import survey
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate

HEADER = survey(3.0)
SCATTERING_AT_1_GHZ = 1.374**4  # relative to that at the band's centre


def search_and_fit(observation):
    result = search_beam(observation, SearchSettings(dm_max=1000))
    event = result.events[result.events["snr"].argmax()]
    return fit_burst(result.pyramid, event["time_s"], event["dm"], event["width_ms"] / 1e3)


def fit_simulated(burst, header=HEADER, seed=0):
    return search_and_fit(simulate(header, seed, bursts=[burst]))


def assert_measured(measurement, truth, max_error):
    assert measurement.error < max_error
    assert measurement.value == pytest.approx(truth, abs=3 * measurement.error)


def test_drifting_burst_has_three_components_and_its_true_dm():
    burst = Burst(1.3, 560, 2, 20, components=((8, 1), (16, 1)))
    posterior = fit_simulated(replace(burst, envelope_mhz=(1455, 100), drift_mhz_per_ms=-10))
    assert len(posterior.model.components) == 3
    assert posterior.measure_dm().value == pytest.approx(560, rel=0.01)
    assert_measured(posterior.measure_dm(), 560, 2)
    assert_measured(posterior.measure_drift_mhz_per_ms(), -10, 1.5)


def test_scattering_is_measured_and_does_not_bias_the_dm():
    posterior = fit_simulated(Burst(1.3, 500, 2, 25, scattering_ms=6))
    assert len(posterior.model.components) == 1
    scattering = posterior.measure_scattering_ms()
    assert scattering.value == pytest.approx(6 * SCATTERING_AT_1_GHZ, rel=0.2)
    assert_measured(posterior.measure_dm(), 500, 1.5)
    assert np.isnan(posterior.measure_drift_mhz_per_ms().value)


def test_saturated_burst_keeps_its_width_and_fluence():
    """Its bits are all ones for three times its width."""
    posterior = fit_simulated(Burst(1.3, 375, 4, fluence_jy_ms=100))
    assert len(posterior.model.components) == 1
    assert_measured(posterior.measure_width_ms(0), 4, 0.5)
    assert_measured(measure_fluence_jy_ms(posterior, HEADER), 100, 10)


def test_high_pass_filter_does_not_bias_a_wide_burst():
    header = survey(12.0, 1e-3)
    posterior = fit_simulated(Burst(9, 300, 200, fluence_jy_ms=100), header)
    assert len(posterior.model.components) == 1
    assert_measured(measure_fluence_jy_ms(posterior, header), 100, 3)
    assert_measured(posterior.measure_width_ms(0), 200, 15)


@pytest.mark.parametrize("spectrum", [{"scintles": 4}, {"band_mhz": (1300, 1420)}], ids=str)
def test_spectral_structure_is_not_a_component(spectrum):
    posterior = fit_simulated(Burst(1.3, 300, 3, 30, **spectrum))
    assert len(posterior.model.components) == 1
    assert_measured(posterior.measure_dm(), 300, 1.5)


@pytest.mark.parametrize("nbits", [2, 8])
def test_fluence_in_other_digitisers(nbits):
    header = survey(3.0, nbits=nbits, backend="DFB")
    posterior = fit_simulated(Burst(1.3, 300, 6, fluence_jy_ms=6), header)
    assert_measured(measure_fluence_jy_ms(posterior, header), 6, 0.4)


@pytest.mark.long
def test_errors_cover_the_truth_as_often_as_they_claim():
    """benchmarks/burst_fit.py measures this for more kinds of burst."""
    deviations = []
    for seed in range(8):
        burst = Burst(0.3 + 1e-4 * seed, 100, 3, 30, scattering_ms=4)
        posterior = fit_simulated(burst, survey(1.0), seed)
        pairs = (
            (posterior.measure_dm(), burst.dm),
            (posterior.measure_width_ms(0), burst.width_ms),
            (posterior.measure_scattering_ms(), 4 * SCATTERING_AT_1_GHZ),
        )
        deviations += [(value - truth) / error for (value, error), truth in pairs]
    assert 0.6 < np.sqrt(np.mean(np.square(deviations))) < 1.4


def test_noise_and_the_start_of_a_file_give_finite_values():
    pyramid = Pyramid(simulate(HEADER, 0))
    for time_s in (0.001, 1.3):
        assert np.isfinite(fit_burst(pyramid, time_s, 300.0, 0.004).measure_dm()).all()


def test_window_without_samples_is_an_error():
    with pytest.raises(ReprocessError, match="no usable samples"):
        fit_burst(Pyramid(simulate(HEADER, 0)), 50.0, 300.0, 0.004)


@pytest.mark.parametrize("name", ["28.fil", "29.fil"])
def test_frb_180417(real_data, name):
    """The `burstfit` package's own fit of 28.fil gives DM 474.70 ± 0.12."""
    posterior = search_and_fit(open_observation(real_data / "askap" / name))
    assert len(posterior.model.components) == 1
    assert posterior.measure_dm().value == pytest.approx(474.7, abs=0.7)
    assert posterior.measure_width_ms(0).value < 2.34  # its recorded FWHM in that fit


def test_frb_121102(real_data):
    """The file was published with a detection DM of 565.3."""
    posterior = search_and_fit(open_observation(real_data / "arecibo" / "frb121102.fil"))
    assert not posterior.model.is_smeared
    assert posterior.measure_dm().value == pytest.approx(565.3, rel=0.01)
