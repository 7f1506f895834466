"""A fitted burst: data, model and residual, dedispersed at the fitted DM."""

from pathlib import Path

import numpy as np

from reprocess.analysis.burst_fit.candidate import BurstFit
from reprocess.analysis.burst_fit.model import OFFSET, TAIL
from reprocess.report.figures.panels import FREQ_LABEL
from reprocess.report.figures.style import GREY, INK, ORANGE, open_figure
from reprocess.search.fit.pulse_model import TINY, compute_centre, compute_moments

MARGIN_SIGMAS, MARGIN_TAILS = 10, 4  # shown beside the outermost components
SHOWN_ROWS, SHOWN_SAMPLES = 32, 96  # at most; coarse pixels make a faint burst visible
LOWEST_SNR, MIN_HIGHEST_SNR = -3.0, 4.0  # the range of the colours


def draw_fit(fit: BurstFit, path: Path) -> None:
    model, window = fit.model, fit.model.window
    pulses = [model.get_pulse(component) for component in model.components]
    margin = MARGIN_SIGMAS * max(compute_moments(window.geometry, pulse)[2] for pulse in pulses)
    end = np.ptp(model.components[:, OFFSET]) + margin + MARGIN_TAILS * model.parameters[TAIL]
    lags = np.arange(-round(margin), round(end) + 1)  # in samples after the first component
    centres = [compute_centre(window.geometry, pulses[0], row) for row in range(len(model.gains))]
    indices = np.rint(centres).astype(int)[:, None] + lags
    clipped = indices.clip(0, window.values.shape[1] - 1)
    counts = np.take_along_axis(window.counts, clipped, 1) * (indices == clipped)
    is_shown = counts.any(axis=0)
    shown = slice(is_shown.argmax(), len(lags) - is_shown[::-1].argmax())
    lags, clipped, counts = lags[shown], clipped[:, shown], counts[:, shown]
    row_step, sample_step = -(-len(counts) // SHOWN_ROWS), -(-len(lags) // SHOWN_SAMPLES)

    baseline = window.predict_values(np.zeros(window.values.shape))
    variance = 1.0 if window.baseline_levels is None else baseline * (1 - baseline)

    def compute_snrs(values: np.ndarray, rows_per_pixel: int) -> np.ndarray:
        excess = np.take_along_axis((values - baseline) / np.sqrt(variance), clipped, 1)
        sums = np.add.reduceat([counts * excess, counts], range(0, len(counts), rows_per_pixel), 1)
        totals, weights = np.add.reduceat(sums, range(0, len(lags), sample_step), 2)
        return totals / np.sqrt(weights + TINY)

    predicted = window.predict_values(model.draw_signal())
    panels = {
        "Data": window.values,
        "Model": predicted,
        "Residual": window.values - predicted + baseline,
    }
    pixel_count = -(-len(lags) // sample_step)
    edges_ms = 1e3 * window.tsamp_s * (lags[0] - 0.5 + sample_step * np.arange(pixel_count + 1))
    highest_snr = max(compute_snrs(predicted, row_step).max() + 1, MIN_HIGHEST_SNR)
    extent = (edges_ms[0], edges_ms[-1], window.freqs_mhz[-1], window.freqs_mhz[0])
    with open_figure(path, 7.1, 3.6) as figure:
        grid = figure.subplots(2, 3, sharex=True, sharey="row", height_ratios=(1, 2.5))
        for (title, values), (above, below) in zip(panels.items(), grid.T, strict=True):
            above.set_title(title)
            above.axhline(0, color=GREY, linewidth=0.5)
            above.stairs(compute_snrs(values, len(counts))[0], edges_ms, baseline=None, color=INK)
            image = below.imshow(
                compute_snrs(values, row_step),
                extent=extent,
                aspect="auto",
                interpolation="nearest",
                vmin=LOWEST_SNR,
                vmax=highest_snr,
            )
            below.set_xlabel("Time (ms)")
        for component in model.components if len(pulses) > 1 else ():
            profile = compute_snrs(
                window.predict_values(model.draw_component(component)), len(counts)
            )
            grid[0, 1].plot((edges_ms[1:] + edges_ms[:-1]) / 2, profile[0], color=ORANGE)
        grid[0, 0].set_ylabel("S/N per bin")
        grid[1, 0].set_ylabel(FREQ_LABEL)
        figure.colorbar(image, ax=grid[1, 2], label="S/N per pixel")
        dm = f"{fit.row['dm_structure']:.2f} ± {fit.row['dm_structure_err']:.2f}"
        figure.suptitle(f"{fit.row['candidate_id']}, dedispersed at DM {dm} pc cm⁻³", size=9)
