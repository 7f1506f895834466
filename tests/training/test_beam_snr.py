import numpy as np

from reprocess.training.beam_snr import augment_beam_snr, draw_beam_snr

OWN_SNR = np.geomspace(7, 2000, 4000)


def draw(is_local):
    return draw_beam_snr(OWN_SNR, np.full(len(OWN_SNR), is_local), np.random.default_rng(0))


def test_point_sources_range_from_one_beam_to_all_thirteen():
    beam_snr = draw(False)
    np.testing.assert_allclose(beam_snr[:, 0], OWN_SNR, rtol=1e-6)
    assert np.isfinite(beam_snr).all() and (beam_snr >= 0).all()
    assert set((beam_snr > 6.9).sum(axis=1)) == set(range(1, 14))
    assert (beam_snr[:, 1:] == 0).all(axis=1).mean() > 0.3
    assert (beam_snr[:, 1:].max(axis=1) > OWN_SNR).any()


def test_local_signals_are_comparable_in_most_beams():
    beam_snr = draw(True)[OWN_SNR > 20]
    assert ((beam_snr > 0.2 * beam_snr[:, :1]).sum(axis=1) >= 7).all()


def test_only_local_patterns_change_a_label():
    beam_snr = np.pad(np.full((2000, 1), 12.0), ((0, 0), (0, 12)))
    drawn, is_burst = augment_beam_snr(beam_snr, np.ones(2000, bool), np.random.default_rng(0))
    assert 0.85 < is_burst.mean() < 0.95
    assert (np.median(drawn[~is_burst], axis=1) > 2).all()
