"""Write the samples around a burst as a file for other programs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reprocess.analysis.raw_data.burst import BurstSamples
from reprocess.analysis.raw_data.dedispersed_files import write_fetch, write_fitburst
from reprocess.catalog.outputs import EXTRACT_MARK
from reprocess.core.atomic import write_atomically
from reprocess.errors import ReprocessError
from reprocess.formats.memory import ObservationSlice, build_unit_scaling
from reprocess.formats.observation import Block, Observation
from reprocess.formats.power import PowerObservation
from reprocess.formats.sigproc import write_sigproc

# The default window, which gives another search enough noise to measure.
WINDOW_WIDTHS, MIN_WINDOW_S = 128, 4.0
# Divides the usual lengths of rows, so that a row of the extract lies within one of the source.
ROW_SAMPLES = 512


class _UnscaledObservation:
    """The stored numbers of an observation, without their scales."""

    def __init__(self, observation: Observation) -> None:
        self._observation, self.header = observation, observation.header

    def read(self, start: int, count: int) -> Block:
        return replace(self._observation.read(start, count), scaling=None)


def write_extract(
    path: Path,
    file_format: str,
    burst: BurstSamples,
    name: str,
    window_s: float | None = None,
    nbits: int | None = None,
) -> None:
    """`file_format` is fil, sf, h5 or npz. With no `nbits`, samples are copied if possible."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path.resolve()) as staged:
        if file_format == "h5":
            write_fetch(staged, burst, name)
        elif file_format == "npz":
            write_fitburst(staged, burst, window_s)
        elif file_format == "fil":
            samples: Observation = _slice_sweep(burst, window_s, row_samples=1)
            if nbits or not _has_constant_scales(samples):
                samples = PowerObservation(samples, nbits or 32)
            write_sigproc(staged, _UnscaledObservation(samples), EXTRACT_MARK)
        else:
            from reprocess.formats.psrfits_writer import write_psrfits  # astropy is slow to import

            samples = _slice_sweep(burst, window_s, ROW_SAMPLES)
            if nbits or not all(map(_is_uniform, _read_rows(samples))):
                samples = PowerObservation(samples, nbits or 32)
            write_psrfits(staged, samples, ROW_SAMPLES, origin=EXTRACT_MARK)


def _slice_sweep(burst: BurstSamples, window_s: float | None, row_samples: int) -> ObservationSlice:
    """Whole rows that hold `window_s` around the pulse in every channel, as far as recorded."""
    header = burst.header
    half_s = (window_s or max(WINDOW_WIDTHS * burst.width_ms / 1e3, MIN_WINDOW_S)) / 2
    row_s = row_samples * header.tsamp_s
    end_s = min(burst.time_s + burst.compute_sweep_s(burst.dm) + half_s, header.duration_s)
    start = int(max(burst.time_s - half_s, 0) // row_s) * row_samples
    end = min(int(-(-end_s // row_s)) * row_samples, header.n_samples)
    if end <= start:
        raise ReprocessError(f"beam {header.beam} has no samples within the window")
    return ObservationSlice(burst.observation, start, end - start)


def _read_rows(observation: Observation) -> Iterator[Block]:
    sample_count = observation.header.n_samples
    for start in range(0, sample_count, ROW_SAMPLES):
        yield observation.read(start, min(ROW_SAMPLES, sample_count - start))


def _is_uniform(row: Block) -> bool:
    """Whether one row of PSRFITS can hold these samples."""
    arrays = [row.present]
    if row.scaling:
        arrays += [row.scaling.scale, row.scaling.offset, row.scaling.weight]
    return all((array == array[0]).all() for array in arrays)


def _has_constant_scales(observation: Observation) -> bool:
    """Whether dropping the scales changes only each channel's gain and baseline."""
    header = observation.header
    first = observation.read(0, 1).scaling or build_unit_scaling(header, 1)
    for row in _read_rows(observation):
        scaling = row.scaling or build_unit_scaling(header, 1)
        is_constant = (scaling.scale == first.scale[:, :1]) & (scaling.offset == first.offset)
        is_live = (scaling.scale > 0).all() and (scaling.weight > 0).all() and row.present.all()
        if not (is_live and is_constant.all()):
            return False
    # SIGPROC's header cannot say which of several products make total intensity.
    return header.npol == 1 or (header.npol, header.polarisations) == (2, "aabb")
