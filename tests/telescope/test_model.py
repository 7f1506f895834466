import math

import numpy as np
import pytest

from reprocess.simulate import backends
from reprocess.telescope import beam_pattern, radiometer
from reprocess.telescope.receivers import get_receiver_beam


@pytest.mark.parametrize("telescope", ["Parkes", "PKS", " murriyang"])
def test_multibeam_widths_and_gains_are_the_published_ones(telescope):
    beams = [get_receiver_beam(backends.survey(beam=n, telescope=telescope)) for n in (1, 7, 8)]
    assert [b.compute_fwhm_arcmin(1374) for b in beams] == pytest.approx([14.0, 14.1, 14.5])
    assert [b.gain_k_per_jy for b in beams] == [0.735, 0.690, 0.581]
    assert beams[0].compute_fwhm_arcmin(1500) < beams[0].compute_fwhm_arcmin(1250)


def test_an_unknown_receiver_has_no_gain_and_an_unknown_dish_no_width():
    askap = get_receiver_beam(backends.askap())
    assert askap.compute_fwhm_arcmin(1400) == pytest.approx(73.6, abs=0.1)
    assert math.isnan(radiometer.compute_sefd_jy(backends.askap()))
    assert math.isnan(get_receiver_beam(backends.askap(telescope="Other")).fwhm_arcmin_mhz)


def test_airy_pattern_has_its_half_power_point_null_and_sidelobe():
    response = beam_pattern.compute_airy_response([0, 0.5, 3.8317 / 3.2326, 5.1356 / 3.2326])
    assert response == pytest.approx([1, 0.5, 0, 0.0175], abs=1e-4)


def test_expected_response_never_rises_and_is_airy_near_the_axis():
    offsets = np.linspace(0, 10, 2001)
    response = beam_pattern.compute_expected_response(offsets)
    assert (np.diff(response) <= 0).all() and response[-1] > 0
    assert response[:200] == pytest.approx(beam_pattern.compute_airy_response(offsets[:200]))


def test_system_temperature_is_28_k_at_high_latitude_and_higher_in_the_plane():
    def compute_temperature_k(ra_deg, dec_deg):
        header = backends.survey(ra_deg=ra_deg, dec_deg=dec_deg)
        return radiometer.compute_system_temperature_k(header)

    assert compute_temperature_k(12.9, -27.1) == pytest.approx(28, abs=0.1)
    assert compute_temperature_k(None, None) == pytest.approx(28, abs=0.1)
    assert compute_temperature_k(266.405, -28.936) > 50
    assert compute_temperature_k(86.405, 28.936) < 30  # the anticentre


def test_sample_noise_follows_the_radiometer_equation():
    noise_jy = radiometer.compute_sample_noise_jy(backends.survey())
    assert noise_jy == pytest.approx(28 / 0.735 / math.sqrt(2 * 3e6 * 250e-6), rel=0.01)
