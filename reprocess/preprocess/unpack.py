"""The scaling from an observation's packed samples, of any depth, to 16-bit total intensity."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from reprocess.core.header import Header
from reprocess.formats.memory import build_unit_scaling
from reprocess.formats.observation import Block, Observation, Scaling
from reprocess.formats.samples import intensity
from reprocess.preprocess.fill_detection import find_fill, measure_fill_model
from reprocess.preprocess.unpack_kernels import MASK_SAMPLES, FieldLayout, PackedBlock, mask_padding

POWER_MEAN, POWER_SIGMA = 16384, 256  # of each channel; 16 bits then hold -64σ to +192σ
N_PROBES, PROBE_SAMPLES = 5, 256  # spread over the file, so that one is likely free of RFI
STUCK_SIGMA_RATIO = 100  # a channel is stuck in a probe whose σ is this far below its highest
MIN_VALID_FRACTION = 0.25  # of a probe's samples in a channel; fewer could give a low σ by chance


class Unpacker:
    """Reads an observation as `PackedBlock`, with the highest channel first."""

    def __init__(self, observation: Observation, zap_mhz: tuple[tuple[float, float], ...]) -> None:
        self.observation = observation
        header = observation.header
        self.order = np.argsort(-header.freqs_mhz, kind="stable")
        self.zapped = find_zapped_channels(header, zap_mhz)[self.order]

        bit = (self.order[:, None] + np.array(header.intensity_pols) * header.nchan) * header.nbits
        if header.msb_first and header.nbits < 8:
            bit = bit // 8 * 8 + 8 - header.nbits - bit % 8
        is_float = header.nbits == 32
        sign_bit = 2 ** (header.nbits - 1) if header.signed and not is_float else 0
        shift = (bit % 32).astype(np.uint32)
        self.fields = FieldLayout(bit // 32, shift, 2**header.nbits - 1, sign_bit, is_float)

        count = min(PROBE_SAMPLES, header.n_samples)
        starts = np.linspace(0, header.n_samples - count, N_PROBES).astype(int).tolist()
        probes = [observation.read(start, count) for start in starts]
        probes = [replace(each, present=each.present & each.packed.any(axis=1)) for each in probes]
        words = _to_words(np.concatenate([probe.packed[probe.present] for probe in probes]))
        self._fill_model = measure_fill_model(words, self.fields)
        mean, sigma = self._estimate_noise([probe for probe in probes if probe.present.any()])
        self._gain = POWER_SIGMA / sigma
        self._offset = np.where(self.zapped, np.nan, POWER_MEAN - mean * self._gain)

    def read_block(self, start: int, count: int, chunk_samples: int) -> PackedBlock:
        """One chunk or several. Padding and fill are detected in each chunk separately."""
        block = self.observation.read(start, count)
        words, present = _to_words(block.packed), block.present.copy()
        mask_padding(words, chunk_samples, present)
        fill = find_fill(words, present, self.fields, self._fill_model, chunk_samples)
        if block.scaling is None:
            return PackedBlock(words, present, fill, np.array([0, count]), *self._unit_coefficients)
        edges = np.array(block.scaling.edges)
        return PackedBlock(words, present, fill, edges, *self._compute_coefficients(block.scaling))

    @cached_property
    def _unit_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_coefficients(build_unit_scaling(self.observation.header, 0))

    def _compute_coefficients(self, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
        """The gain and offset of `PackedBlock`."""
        pols = list(self.observation.header.intensity_pols)
        weight = scaling.weight[:, self.order]
        gain = scaling.scale[:, pols][:, :, self.order].transpose(0, 2, 1) * self._gain[:, None]
        offset = scaling.offset[:, pols].sum(axis=1, dtype=float)[:, self.order]
        offset = np.where(weight > 0, offset * self._gain + self._offset, np.nan)
        offset -= self.fields.sign_bit * gain.sum(axis=2)
        return gain.astype("f4", "C"), offset.astype("f4", "C")

    @cached_property
    def max_power(self) -> np.ndarray:
        """The maximum power that each channel can record, by the first row's scales."""
        data, fields = self.read_block(0, 1, 1), self.fields
        span = np.inf if fields.is_float else np.abs(data.gain[0]).sum(axis=1) * fields.mask
        return np.fmin(span + data.offset[0], 65535)

    def _estimate_noise(self, probes: list[Block]) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's approximate mean and σ, which only scale the data into 16 bits."""
        nchan, nbits = len(self.order), self.observation.header.nbits
        if not probes:
            return np.zeros(nchan), np.full(nchan, max(1, 2 ** (nbits % 32 - 6)))
        means, sigmas = np.array([self._measure_probe(probe) for probe in probes]).swapaxes(0, 1)
        # The probe with the lowest σ has no RFI, unless the channel was stuck in it.
        sigmas[sigmas < np.maximum(sigmas.max(axis=0) / STUCK_SIGMA_RATIO, 1e-30)] = np.inf
        best_probe = sigmas.argmin(axis=0), np.arange(nchan)
        sigma = sigmas[best_probe]
        is_live = np.isfinite(sigma)
        sigma[~is_live] = np.median(sigma[is_live]) if is_live.any() else 1.0
        return means[best_probe], sigma

    def _measure_probe(self, probe: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's mean and σ, without fill and values that are not finite."""
        if probe.scaling is not None:  # weights only disable channels
            probe = replace(probe, scaling=replace(probe.scaling, weight=probe.scaling.weight > 0))
        power = intensity(probe, self.observation.header).take(self.order, axis=1)
        is_valid = np.isfinite(power) & probe.present[:, None]
        words = _to_words(probe.packed)
        fill = find_fill(words, probe.present, self.fields, self._fill_model, len(words))
        bits = np.uint32(1) << np.arange(MASK_SAMPLES, dtype=np.uint32)
        is_fill = (fill[:, None] & bits[:, None]).reshape(-1, len(self.order))[: len(power)]
        is_valid[: len(is_fill)] &= is_fill == 0
        power, count = np.where(is_valid, power, np.float64(0)), is_valid.sum(axis=0).clip(1)
        mean = power.sum(axis=0) / count
        variance = np.square(power - mean).sum(axis=0, where=is_valid) / count
        return mean, np.sqrt(variance) * (count >= MIN_VALID_FRACTION * probe.present.sum())


def find_zapped_channels(header: Header, zap_mhz: tuple[tuple[float, float], ...]) -> np.ndarray:
    """Which channels, in stored order, overlap any of the ranges."""
    freqs, half_width = header.freqs_mhz, header.channel_width_mhz / 2
    zapped = np.zeros(header.nchan, bool)
    for edges in zap_mhz:
        zapped |= (freqs + half_width > min(edges)) & (freqs - half_width <= max(edges))
    return zapped


def _to_words(packed: np.ndarray) -> np.ndarray:
    if pad_bytes := -packed.shape[1] % 4:
        packed = np.pad(packed, ((0, 0), (0, pad_bytes)))
    words = np.require(packed, requirements=("C", "A")).view(np.uint32)
    words.flags.writeable = False  # one type for Numba, wherever the bytes came from
    return words
