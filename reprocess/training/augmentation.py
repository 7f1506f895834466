"""Augmentation of the classifier's training examples, against overfitting."""

import numpy as np

from reprocess.inference.classifier.cutouts import FIT_FEATURES, N_BINS, Cutouts
from reprocess.selection.marginal_sweeps import MIN_MARGINAL_GAIN

ADDED_NOISE_SIGMA = 0.25  # costs 3% of the S/N
BAND_COLUMNS = [FIT_FEATURES.index("band_top"), FIT_FEATURES.index("band_bottom")]
QUIET_PROBABILITY = 0.2  # that the off-pulse bins are replaced by noise
TRUNCATION_PROBABILITY = 0.08  # that one side is missing, as at the end of a file
IMPULSE_PROBABILITY = 0.05  # that an example becomes an undispersed negative


def augment_cutouts(cutouts: Cutouts, rng: np.random.Generator) -> Cutouts:
    """Randomly mirror the cut-outs, shift them by a bin and add noise.

    Some are truncated, and some get pure noise off the pulse: most false triggers come from dense
    RFI, and the network must also reject isolated ones.
    """
    spectra, fit = cutouts.spectrum, cutouts.fit.copy()
    if rng.uniform() < 0.5:
        spectra = spectra[:, ::-1]
        fit[:, BAND_COLUMNS] = 1 - fit[:, BAND_COLUMNS[::-1]]
    shift = rng.choice([-1, 0, 0, 1])
    if rng.uniform() < 0.5:
        spectra, shift = spectra[:, :, ::-1], shift + 1
    spectra = np.roll(spectra, shift, axis=2).astype(np.float32)
    noise = rng.standard_normal(spectra.shape[1:], np.float32) * (spectra != 0)
    spectra = spectra * np.float32(1 - ADDED_NOISE_SIGMA**2) ** 0.5 + ADDED_NOISE_SIGMA * noise
    distance = abs(np.arange(N_BINS) - N_BINS // 2)
    for i in np.flatnonzero(rng.uniform(size=len(spectra)) < QUIET_PROBABILITY):
        far = distance > rng.integers(8, 20)
        spectra[i][:, far] = noise[i, ::-1][:, far]
    for i in np.flatnonzero(rng.uniform(size=len(spectra)) < TRUNCATION_PROBABILITY):
        missing = N_BINS // 2 - rng.integers(3, 30)
        spectra[i, :, slice(missing) if i % 2 else slice(-missing, None)] = 0
    return Cutouts(spectra, cutouts.spectrum_axes, fit)


def convert_to_impulses(
    cutouts: Cutouts, is_burst: np.ndarray, rng: np.random.Generator
) -> tuple[Cutouts, np.ndarray]:
    """Relabel a few examples as impulses by setting their fit features to a DM near zero."""
    rows = np.flatnonzero(rng.uniform(size=len(cutouts)) < IMPULSE_PROBABILITY)
    fit, is_burst = cutouts.fit.copy(), is_burst.copy()
    snr = cutouts.get_fit_feature("snr")[rows]
    # Selection decides on a marginal sweep, so these have less than that.
    chance_sigma = rng.uniform(-0.7, 0.7, len(rows)).clip(0) * MIN_MARGINAL_GAIN**0.5
    fit[rows, FIT_FEATURES.index("snr_dm0")] = np.sqrt(np.maximum(snr**2 - chance_sigma**2, 0))
    fit[rows, FIT_FEATURES.index("sweep_widths")] = 2 * chance_sigma / snr
    fit[rows, FIT_FEATURES.index("smearing_widths")] = 0
    is_burst[rows] = False
    return Cutouts(cutouts.spectrum, cutouts.spectrum_axes, fit), is_burst
