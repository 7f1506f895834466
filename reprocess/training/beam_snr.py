"""An example's S/N in all beams, drawn from the telescope model: each was found in one beam only.

A point source's pattern is equally likely in both classes, so it leaves the decision to the
cut-out. A signal that enters all beams alike is RFI, whatever its cut-out shows.
"""

import numpy as np

from reprocess.selection.geometry import build_layout
from reprocess.selection.multibeam import arrange_beam_snr
from reprocess.simulate import backends
from reprocess.telescope.beam_pattern import compute_expected_response, compute_response_scatter
from reprocess.telescope.multibeam import BEAM_COUNT
from reprocess.telescope.receivers import MULTIBEAM_CENTRE_MHZ

LAYOUT = build_layout(backends.multibeam(backends.survey()))
FIELD_RADIUS_ARCMIN = 70.0  # two half-power widths beyond the outer beams' edges
DETECTION_SNR = 7.0  # the default snr_min
SIDELOBE_GAINS = (0.2, 4.0)  # over the model's
# One-bit data compress the S/N above about 10; data with more bits hardly do.
COMPRESSION_SNRS = (8.0, 500.0)
MAX_COMPRESSED_E_FOLDS = 10  # of amplitude: 30,000 Jy ms on the axis of a survey beam
LOCAL_SCATTERS = (0.02, 0.3)  # of ln(amplitude); a larger one can resemble a saturating burst
MIN_LOCAL_BEAM_COUNT = 9

# The probabilities of each case.
LOCAL = 0.08
SINGLE_BEAM = 0.35  # no other beam was searched
MISSING_BEAMS = 0.15
NOT_MEASURED = 0.1  # the other beams' samples are gone, so only their detections are known
OVERLAPPING_BEAMS = 0.1  # as in a phased-array feed
IN_SIDELOBE = 0.3  # the example is not the brightest beam's
CROSSED_BY_RFI = 0.15  # unrelated RFI adds to the other beams
AS_MEASURED = 0.5  # for an example from a catalogue, which has its own pattern


def augment_beam_snr(
    beam_snr: np.ndarray, is_burst: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw patterns of S/N across beams, and return them with the corresponding labels."""
    is_local = rng.uniform(size=len(beam_snr)) < LOCAL
    drawn = draw_beam_snr(beam_snr[:, 0], is_local, rng)
    as_measured = beam_snr[:, 1:].any(axis=1) & (rng.uniform(size=len(beam_snr)) < AS_MEASURED)
    return np.where(as_measured[:, None], beam_snr, drawn), is_burst & (as_measured | ~is_local)


def draw_beam_snr(
    own_snr: np.ndarray, is_local: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The classifier's input for point sources, or local signals, with `own_snr` in one beam."""
    count = len(own_snr)
    snr, is_local, shape = own_snr[:, None], is_local[:, None], (count, BEAM_COUNT)

    def draw_case(probability: float) -> np.ndarray:
        return rng.uniform(size=(count, 1)) < probability

    local = rng.lognormal(0, rng.uniform(*LOCAL_SCATTERS, (count, 1)), shape)
    responses = np.where(is_local, local, _draw_responses(count, rng))
    # At the threshold, the beam that has a row is the one whose noise was highest.
    noise = rng.normal(0, rng.uniform(0.8, 1.4, (count, 1)), shape)
    ranking = np.where(draw_case(IN_SIDELOBE), noise, responses)
    is_own = ranking == ranking.max(axis=1, keepdims=True)
    own_noise = is_local * rng.uniform(0, 2.5, (count, 1))

    knee = np.maximum(_draw_column(rng, COMPRESSION_SNRS, count), snr / MAX_COMPRESSED_E_FOLDS)
    amplitudes = np.sinh((snr - own_noise) / knee) * responses / responses[is_own][:, None]
    others = knee * np.arcsinh(amplitudes) + noise
    common = rng.uniform(size=(count, 1)) * np.maximum(2, 0.15 * snr)
    unrelated = snr * rng.lognormal(-1, 1, shape) * (rng.uniform(size=shape) < 0.1)
    others += draw_case(CROSSED_BY_RFI) * ~is_local * (common + unrelated)

    fewest = np.where(is_local, MIN_LOCAL_BEAM_COUNT, 2)
    searched_count = np.where(draw_case(MISSING_BEAMS), rng.integers(fewest, BEAM_COUNT), np.inf)
    is_searched = rng.uniform(size=shape).argsort(axis=1) < searched_count
    is_hidden = draw_case(SINGLE_BEAM) | (draw_case(NOT_MEASURED) & (others < DETECTION_SNR))
    others *= is_searched & ~is_own & (is_local | ~is_hidden)
    return arrange_beam_snr(own_snr, others, LAYOUT.find_neighbours()[is_own.argmax(axis=1)])


def _draw_responses(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, beams): half the sources lie in a main lobe, and half anywhere in the field."""
    fwhm_arcmin = LAYOUT.fwhm_arcmin_mhz / MULTIBEAM_CENTRE_MHZ
    in_unit_disc = np.sqrt(rng.uniform(size=count)) * np.exp(2j * np.pi * rng.uniform(size=count))
    in_main_lobe = rng.choice(LAYOUT.offsets_arcmin, count) + fwhm_arcmin[0] * in_unit_disc
    positions = np.where(np.arange(count) % 2, in_main_lobe, FIELD_RADIUS_ARCMIN * in_unit_disc)
    is_overlapping = rng.uniform(size=(count, 1)) < OVERLAPPING_BEAMS
    widths = fwhm_arcmin * np.where(is_overlapping, rng.uniform(1, 2.5, (count, 1)), 1)
    offsets_fwhm = (positions[:, None] - LAYOUT.offsets_arcmin) / widths
    expected = compute_expected_response(offsets_fwhm, _draw_column(rng, SIDELOBE_GAINS, count))
    return expected * rng.lognormal(0, compute_response_scatter(expected) * rng.uniform(0.3, 1.2))


def _draw_column(rng: np.random.Generator, limits: tuple[float, float], count: int) -> np.ndarray:
    """(count, 1), log-uniform."""
    low, high = np.log(limits)
    return np.exp(rng.uniform(low, high, (count, 1)))
