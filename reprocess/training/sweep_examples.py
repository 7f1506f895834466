"""Training examples for the sweep network.

A track can have any position, sweep and curvature. A network trained on centred tracks would
reproduce that track in its saliency map, and the fit would return the trigger's DM.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reprocess.core.dispersion import compute_delay_s
from reprocess.core.header import Header
from reprocess.core.jit import compiled
from reprocess.inference.saliency.sweep_network import CELL_BINS
from reprocess.inference.saliency.sweep_view import (
    ROWS,
    SWEEP_MAX_BINS,
    cut_rows,
    sum_and_normalise_rows,
)
from reprocess.preprocess.pyramid import Pyramid
from reprocess.simulate import backends
from reprocess.simulate.burst import compute_sweep_s, draw_burst, draw_log_uniform, draw_zhang_burst
from reprocess.simulate.template import Template, build_template, render_channel

BURST, NO_BURST, IGNORED = 1, 0, -1  # the target of each output cell
REAL_BACKGROUND_COUNT = 3000  # 150 MB
REAL_BACKGROUND_PROBABILITY = 0.7  # the remainder is simulated, against overfitting

Example = tuple[np.ndarray, np.ndarray]  # an image (ROWS, bins), and a label for each cell


class BackgroundSampler:
    """Images with no burst: cut from observations if there are any, and else simulated."""

    def __init__(self, rng: np.random.Generator, bins: int, pyramids: Sequence[Pyramid]) -> None:
        self.rng, self.bins = rng, bins
        self._deviates = rng.standard_normal(1 << 23, np.float32)
        count = -(-REAL_BACKGROUND_COUNT // max(len(pyramids), 1))
        self._real = [image for pyramid in pyramids for image in self._cut_images(pyramid, count)]

    def draw(self) -> np.ndarray:
        rng = self.rng
        if self._real and rng.uniform() < REAL_BACKGROUND_PROBABILITY:
            image = self._real[rng.integers(len(self._real))].astype(np.float32)
            return np.roll(image, rng.integers(self.bins), axis=1)
        start = rng.integers(len(self._deviates) - (ROWS + 1) * self.bins)
        noise = self._deviates[start : start + (ROWS + 1) * self.bins].reshape(-1, self.bins)
        correlation = rng.uniform(0, 0.15)  # between neighbouring channels
        image = (1 - correlation**2) ** 0.5 * noise[1:] + correlation * noise[:-1]
        # Partial dedispersion gives undispersed RFI a negative slope.
        tilt_bins = draw_log_uniform(rng, 4, 2500) if rng.uniform() < 0.4 else 0.0
        for _ in range(rng.choice(4, p=(0.35, 0.35, 0.2, 0.1))):
            image += self._draw_broadband_rfi(tilt_bins)
        for _ in range(rng.poisson(0.7)):
            first = rng.integers(ROWS)
            rows = image[first : first + round(draw_log_uniform(rng, 1, 10))]
            rows += draw_log_uniform(rng, 0.5, 10) * self._draw_rfi_series(self.bins)
        return image

    def _cut_images(self, pyramid: Pyramid, count: int) -> Iterator[np.ndarray]:
        header, rng = pyramid.header, self.rng
        top_level = int(
            np.log2(np.clip(header.n_samples / self.bins, 1, 0.05 / header.tsamp_s + 1))
        )
        for time_s in np.sort(rng.uniform(0, header.duration_s, count)):
            level = int(rng.integers(top_level + 1))
            tilt_bins = (
                draw_log_uniform(rng, 4, 3 * header.nchan + 4) if rng.uniform() < 0.4 else 0.0
            )
            dm = tilt_bins * header.tsamp_s * 2**level / max(compute_sweep_s(header, 1.0), 1e-9)
            yield cut_rows(pyramid, time_s, min(dm, 5000.0), level, self.bins).astype(np.float16)

    def _draw_rfi_series(self, bins: int) -> np.ndarray:
        """Impulses, a pulse train or a drifting baseline, of height about 1."""
        rng, series = self.rng, np.zeros(bins, np.float32)
        kind = rng.uniform()
        if kind < 0.55:
            width = draw_log_uniform(rng, 1, 4 if rng.uniform() < 0.7 else 80)
            for first in rng.integers(bins, size=1 + rng.poisson(bins / 200)):
                height = rng.uniform(0.3, 1) * (1 if rng.uniform() < 0.9 else -1)
                series[first : first + round(width * rng.uniform(0.7, 1.5))] += height
        elif kind < 0.7:
            period = draw_log_uniform(rng, 3, 100)
            series += (np.arange(bins) / period + rng.uniform()) % 1 < draw_log_uniform(
                rng, 0.03, 0.5
            )
        else:
            knots = np.arange(0, bins + 100, draw_log_uniform(rng, 1, 100))
            series += 0.3 * np.interp(np.arange(bins), knots, rng.standard_normal(len(knots)))
        return series

    def _draw_broadband_rfi(self, tilt_bins: float) -> np.ndarray:
        rng = self.rng
        band_position = np.linspace(0, 1, ROWS + 1)
        edges = np.rint(tilt_bins * band_position ** rng.uniform(1, 1.5)).astype(int)
        lengths = np.maximum(np.diff(edges), 1)  # a row averages over its part of the tilt
        summed = np.cumsum(self._draw_rfi_series(self.bins + edges[-1] + 2))
        windows = sliding_window_view(summed, self.bins)
        spectrum = np.exp(
            rng.uniform(0, 1) * np.cos(rng.uniform(0, 30) * band_position[1:] + rng.uniform(0, 7))
        )
        if rng.uniform() < 0.3:
            spectrum *= abs(band_position[1:] - rng.uniform()) < rng.uniform(0.05, 0.5)
        scale = (draw_log_uniform(rng, 0.3, 12) * spectrum / lengths).astype(np.float32)
        return (windows[edges[:-1] + lengths] - windows[edges[:-1]]) * scale[:, None]


def draw_broad_example(backgrounds: BackgroundSampler, snr_min: float) -> Example:
    """Our recipe: bursts of every shape, at the ratios of width to sweep that views have."""
    rng, bins = backgrounds.rng, backgrounds.bins
    image = backgrounds.draw()
    is_live = np.ones(ROWS, bool)
    if rng.uniform() < 0.3:
        is_live = rng.uniform(size=ROWS) > draw_log_uniform(rng, 0.01, 0.4)
        first = rng.integers(ROWS)
        is_live[first : first + rng.integers(20)] = False
    labels = np.full(bins // CELL_BINS, NO_BURST)
    if rng.uniform() < 0.6:
        image += _draw_burst_image(rng, is_live, labels, snr_min)
    digitiser = rng.uniform()
    if digitiser < 0.06:
        image = np.sign(image)
    elif digitiser < 0.3:
        image = np.clip(image, *draw_log_uniform(rng, 1.4, 6) * np.array([-1, 1], np.float32))
    image[~is_live] = 0
    if rng.uniform() < 0.15:  # the end of a file, or dropped rows
        missing = abs(np.arange(len(labels)) - rng.integers(len(labels))) < rng.integers(1, 8)
        image[:, np.repeat(missing & (labels == NO_BURST), CELL_BINS)] = 0
    return sum_and_normalise_rows(image, np.arange(ROWS)), labels


def draw_zhang_example(backgrounds: BackgroundSampler) -> Example:
    """Zhang et al.'s recipe: half of the 1-bit segments contain part of a burst."""
    rng, bins = backgrounds.rng, backgrounds.bins
    image = np.sign(backgrounds.draw())
    labels = np.full(bins // CELL_BINS, NO_BURST)
    if rng.uniform() < 0.5:
        header = backends.survey(bins * 250e-6)
        burst = draw_zhang_burst(rng, header)
        # Their sweeps are longer than a segment, so any part of one may be the part in view.
        burst = replace(
            burst, time_s=burst.time_s - rng.uniform() * compute_sweep_s(header, burst.dm)
        )
        assert burst.fill is not None
        inside = _render_image(build_template(burst, header), bins) > 0
        image[inside & (rng.uniform(size=image.shape) < burst.fill)] = 1
        labels[inside.any(axis=0).reshape(-1, CELL_BINS).any(axis=1)] = BURST
    return image, labels


def _draw_burst_image(
    rng: np.random.Generator, is_live: np.ndarray, labels: np.ndarray, snr_min: float
) -> np.ndarray:
    """The image of a burst. Marks its cells in `labels`."""
    bins = len(labels) * CELL_BINS
    header = _draw_unit_header(rng, bins)
    sweep = rng.uniform(20, SWEEP_MAX_BINS) if rng.uniform() < 0.8 else rng.uniform(3, 20)
    dm = sweep * header.tsamp_s / compute_sweep_s(header, 1.0)
    bright = rng.uniform() < 0.12
    burst = draw_burst(
        rng,
        header,
        rng.uniform(4, bins - sweep - 4) * header.tsamp_s,
        width_ms=(0.4, min(sweep / 1.5, 10 if bright else 4.5)),
        snr=(2 * snr_min, 500) if bright else (snr_min, 2.2 * snr_min),
    )
    # A view's bins follow the whole width, so a tail is never many bins long.
    burst = replace(burst, dm=dm, scattering_ms=min(burst.scattering_ms, burst.width_ms + 1))
    image = _render_image(build_template(burst, header), bins) * is_live[:, None]
    middle = burst.time_s + compute_delay_s(dm, header.freqs_mhz[ROWS // 2], header.ref_freq_mhz)
    centres = (np.arange(len(labels)) + 0.5) * CELL_BINS
    distance = abs(centres - middle / header.tsamp_s)
    labels[distance < sweep * 0.7 + 2 * CELL_BINS] = IGNORED
    labels[distance < 1.5 * CELL_BINS] = BURST
    return image * (burst.snr / max(float(np.linalg.norm(image)), 1e-9))


def _draw_unit_header(rng: np.random.Generator, bins: int) -> Header:
    """A band of ROWS channels with bins of 1 ms. Its width sets how curved a track is."""
    ratio = rng.uniform(1.1, 1.5) if rng.uniform() < 0.85 else draw_log_uniform(rng, 1.5, 6)
    return backends.filterbank(bins * 1e-3, 1e3 * ratio, 1e3 * (1 - ratio) / ROWS, ROWS, 1e-3, 32)


@compiled
def _render_image(template: Template, bins: int) -> np.ndarray:
    image = np.zeros((ROWS, bins), np.float32)
    for row in range(ROWS):
        render_channel(template, row, 0, bins, image[row])
    return image
