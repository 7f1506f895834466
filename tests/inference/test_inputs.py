"""Cut-outs and views, against bursts whose parameters are known."""

import numpy as np
import pytest

from reprocess.inference.classifier import inputs
from reprocess.inference.classifier.cutouts import N_BINS, Cutouts, extract_cutouts
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.events import EVENT
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate

HEADERS = {
    "1 bit": backends.survey(3),
    "2 bits": backends.htru(3, tsamp_s=256e-6),
    "8 bits": backends.askap(3),
    "ascending, 20 channels": backends.filterbank(3, 1300, 10, 20, 5e-4, 4),
}


def cut_burst(header, burst, correlation=0.0, **fitted):
    event = np.zeros(1, EVENT)
    low, high = burst.band_mhz or (header.freqs_mhz.min(), header.freqs_mhz.max())
    truth = {"time_s": burst.time_s, "dm": burst.dm, "snr": burst.snr, "width_ms": burst.width_ms}
    for name, value in (truth | {"freq_lo_mhz": low, "freq_hi_mhz": high} | fitted).items():
        event[name] = value
    return extract_cutouts(
        Pyramid(simulate(header, 1, bursts=[burst], correlation=correlation)), event
    )


@pytest.mark.parametrize("name", HEADERS)
def test_a_burst_looks_the_same_on_every_backend(name):
    cutouts = cut_burst(HEADERS[name], Burst(1.5, 100, 8, 30))
    (profile,) = inputs.compute_profile(cutouts)
    assert abs(profile.argmax() - 32) <= 1
    assert 1 <= (profile > profile.max() / 2).sum() <= 4
    # With fewer than 32 channels some rows repeat, and count twice.
    assert 0.8 * 30 < np.linalg.norm(profile[29:36]) < (1.5 if "20" in name else 1.15) * 30
    assert cutouts.spectrum[0, :, :55].astype(float).std() == pytest.approx(1, abs=0.08)


def test_correlated_channels_do_not_raise_the_noise():
    cutouts = cut_burst(HEADERS["2 bits"], Burst(1.5, 100, 8, 10), correlation=0.4)
    assert cutouts.spectrum[0, :, :55].astype(float).std() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("band_mhz", [None, (1240, 1330)])
@pytest.mark.parametrize("cut_at_dm", [270, 330])
def test_the_dm_time_axes_lead_to_the_true_dm(band_mhz, cut_at_dm):
    burst = Burst(1.5, 300, 6, 60, band_mhz=band_mhz)
    picture = cut_burst(backends.survey(3, nbits=8), burst, dm=cut_at_dm).get_picture(0)
    drawn = inputs.add_display_arrays(picture, cut_at_dm)
    trial, _ = np.unravel_index(drawn["dm_time"].argmax(), drawn["dm_time"].shape)
    edges = np.linspace(*drawn["dm_time_axes"][2:], len(drawn["dm_time"]) + 1)
    assert edges[trial : trial + 2].mean() == pytest.approx(300, abs=2.5 * (edges[1] - edges[0]))


def test_the_profile_sums_only_the_bursts_own_band():
    cutouts = cut_burst(HEADERS["8 bits"], Burst(1.5, 100, 8, 30, band_mhz=(1380, 1465)))
    assert np.linalg.norm(inputs.compute_profile(cutouts)[0, 29:36]) == pytest.approx(30, rel=0.2)


def test_beyond_the_end_of_the_file_is_zero():
    cutouts = cut_burst(HEADERS["8 bits"], Burst(0.05, 20, 10, 20))
    assert not cutouts.spectrum[0, :, : N_BINS // 2 - 15].any()
    assert np.linalg.norm(inputs.compute_profile(cutouts)[0, 29:36]) == pytest.approx(20, rel=0.25)


def test_a_stored_picture_gives_the_same_views():
    cutouts = cut_burst(HEADERS["1 bit"], Burst(1.5, 100, 8, 30))
    stored = Cutouts.from_pictures([cutouts.get_picture(0)])
    np.testing.assert_array_equal(
        inputs.compute_dm_time(stored, 100), inputs.compute_dm_time(cutouts, 100)
    )
    np.testing.assert_array_equal(
        inputs.compute_fit_features(stored), inputs.compute_fit_features(cutouts)
    )
