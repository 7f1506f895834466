"""The RFI mitigation steps in order, for one chunk."""

from dataclasses import dataclass

import numpy as np

from reprocess.core.jit import compiled, hot_loop, inlined, product
from reprocess.preprocess.rfi.normalization import (
    apply_baselines,
    choose_quantization,
    compute_baselines,
    get_block_samples,
    get_quarter_edges,
    sum_blocks,
)
from reprocess.preprocess.rfi.zero_dm import find_common_mode, remove_common_mode


@dataclass(frozen=True)
class CleaningResult:
    white_variances: np.ndarray  # of each band quarter's sum, if its noise were white
    zero_dm_peaks: np.ndarray  # as from `boxcar.find_peaks`, counted from the chunk's start
    used_samples: np.ndarray  # per channel, the samples searched at full weight


def clean_chunk(power: np.ndarray, level: int, output: np.ndarray, column: int) -> CleaningResult:
    """Write a chunk of the pyramid to `output`, from `column` on, as cleaned int8."""
    (unit, limit), edges = choose_quantization(len(power)), get_quarter_edges(len(power))
    block = get_block_samples(level)
    return CleaningResult(*_clean_chunk(power, block, unit, limit, edges, output, column))


@compiled()
def _clean_chunk(
    power: np.ndarray,
    block: int,
    unit: float,
    limit: int,
    edges: np.ndarray,
    output: np.ndarray,
    column: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nchan, n = power.shape
    # Without padding, all sums of one of 1024 channels would share one cache set.
    sums, quarters = np.empty((4, n // block, nchan + 8)), np.zeros((4, n), np.int16)
    sum_blocks(power, block, sums)
    table = compute_baselines(sums, nchan, block, unit)
    apply_baselines(power, table, limit, edges, output, column, quarters)
    weight = table[2]
    weight_sums, variances = np.empty((n // block, 4, 2)), np.empty(4)
    for b in range(n // block):
        for quarter in range(4):
            weight_sums[b, quarter, 0], weight_sums[b, quarter, 1] = _sum_weights(
                weight[b], edges[quarter], edges[quarter + 1]
            )
    n_live = compute_white_variances(weight_sums, unit, variances)
    peaks, keep, common_mode = find_common_mode(quarters, variances, n_live)
    remove_common_mode(output, column, keep, common_mode, weight, limit)

    used_samples = np.zeros(nchan)
    for b in range(n // block):
        kept_fraction = keep[b * block : (b + 1) * block].sum() / block
        for channel in range(nchan):
            used_samples[channel] += kept_fraction * sums[0, b, channel] * (weight[b, channel] == 1)
    return variances, peaks, used_samples


@hot_loop(fastmath=True)
def _sum_weights(weight: np.ndarray, first: int, last: int) -> tuple[float, int]:
    squares, n_live = 0.0, 0
    for channel in range(first, last):
        squares += weight[channel] ** 2
        n_live += weight[channel] > 0
    return squares, n_live


@inlined
def compute_white_variances(weight_sums: np.ndarray, unit: float, variances: np.ndarray) -> int:
    """Set each quarter's variance and return the live channel count, as means over nonempty blocks.

    `weight_sums` holds the sum of squared weights and the live channels, by block and quarter.
    """
    n_live, n_blocks = 0, 0
    for quarter in range(4):
        variances[quarter] = 0
    for b in range(weight_sums.shape[0]):
        previous = n_live
        for quarter in range(4):
            variances[quarter] += product(weight_sums[b, quarter, 0], unit * unit)
            n_live += int(weight_sums[b, quarter, 1])
        n_blocks += n_live > previous
    for quarter in range(4):
        variances[quarter] /= max(n_blocks, 1)
    return max(n_live // max(n_blocks, 1), 1)
