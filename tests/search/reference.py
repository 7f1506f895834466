"""Plain NumPy versions of what the kernels do, and data with known truths."""

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.samples import pack

K_DM = 4148.808


def survey_header(duration_s, nbits=8, **fields):
    return Header(
        1516.5 - 3.0 * np.arange(96), 3.0, 250e-6, round(duration_s / 250e-6), nbits, **fields
    )


def delays_s(header, dm):
    return K_DM * dm * (header.freqs_mhz**-2.0 - header.freqs_mhz.max() ** -2.0)


def noise(header, seed):
    shape = header.n_samples, header.nchan
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def add_pulse(data, header, time_s, dm, width_ms, snr, channels=slice(None)):
    """A Gaussian, smeared within each channel, whose matched filter gives `snr` in unit noise."""
    sigma_s = width_ms * 1e-3 / 2.355
    smears = 2 * K_DM * dm * header.channel_width_mhz / header.freqs_mhz**3
    pieces = []
    for channel in range(header.nchan)[channels]:
        centre = time_s + delays_s(header, dm)[channel]
        reach = 5 * sigma_s + smears[channel] + header.tsamp_s
        first, last = (np.array([centre - reach, centre + reach]) / header.tsamp_s).astype(int)
        samples = np.arange(max(first, 0), min(last + 1, header.n_samples))
        spread = np.linspace(-0.5, 0.5, 25) * np.hypot(smears[channel], header.tsamp_s)
        offsets = samples[:, None] * header.tsamp_s - centre + spread
        pieces.append((samples, channel, np.exp(-0.5 * (offsets / sigma_s) ** 2).mean(axis=1)))
    norm = np.sqrt(sum((shape**2).sum() for *_, shape in pieces))
    for samples, channel, shape in pieces:
        data[samples, channel] += snr / norm * shape


def digitise(data, header):
    sigma = {1: 1, 2: 1, 4: 2.5, 8: 8}[header.nbits]
    levels = np.floor(data * sigma + 2 ** (header.nbits - 1)).clip(0, 2**header.nbits - 1)
    return InMemoryObservation(header, pack(levels.astype(np.uint8), header))


def brute_force(data, header, dms, widths):
    """(S/N, time, DM) of the best boxcar over every DM, with no tree and no levels."""
    data = (data - data.mean(axis=0)) / data.std(axis=0)
    best = (0.0, 0.0, 0.0)
    for dm in dms:
        shifts = np.rint(delays_s(header, dm) / header.tsamp_s).astype(int)
        n = len(data) - shifts.max()
        series = sum(data[shift : shift + n, channel] for channel, shift in enumerate(shifts))
        for width in widths:
            snr = np.convolve(series, np.ones(width), "valid") / np.sqrt(width * header.nchan)
            best = max(best, (snr.max(), (snr.argmax() + (width - 1) / 2) * header.tsamp_s, dm))
    return best
