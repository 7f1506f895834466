"""A candidate as a Python object, for notebooks and scripts."""

import base64
import html
import os
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from reprocess.analysis.raw_data.burst import open_burst
from reprocess.analysis.raw_data.waterfall import WaterfallOptions, read_waterfall
from reprocess.catalog.outputs import check_output
from reprocess.catalog.storage.layout import PathLike, get_catalog_root
from reprocess.errors import Unavailable
from reprocess.report.candidate import Candidate, Row
from reprocess.report.captions import format_facts, format_verdict
from reprocess.report.plot import load_candidate, plot_candidate

if TYPE_CHECKING:
    import xarray as xr

    from reprocess.analysis.burst_fit.candidate import BurstFit


def open_candidate(catalog: PathLike, candidate_id: str, archive: PathLike = "") -> OpenCandidate:
    """One candidate of a catalogue. Its samples are read only when a method needs them.

    They come from the Zarr store, the searched file or its archive. If they have moved, `archive`
    is a directory or URL with a directory per collection, as for `run`.
    """
    root = get_catalog_root(catalog)
    return OpenCandidate(root, load_candidate(root, candidate_id), os.fspath(archive))


@dataclass(frozen=True, repr=False)
class OpenCandidate:
    catalog: Path
    _candidate: Candidate
    _archive: str = field(compare=False)

    @property
    def row(self) -> Row:
        """Its row of `candidates`, as a dictionary."""
        return dict(self._candidate.row)

    @property
    def file(self) -> Row:
        """Its file's row of `files`, as a dictionary."""
        return dict(self._candidate.file)

    def read_waterfall(
        self,
        dm: float | None = None,
        tscrunch: int = 1,
        fscrunch: int = 1,
        window_s: float | None = None,
        beam: int | None = None,
    ) -> xr.DataArray:
        """Intensity against `frequency` (MHz) and `time` (s), in σ of the off-pulse noise.

        The data are dedispersed at `dm`, by default the candidate's, and binned by `tscrunch`
        samples and `fscrunch` channels. Time counts from the candidate's arrival in the highest
        channel, and spans `window_s`, by default 32 widths. `beam` is another beam's number.
        Missing and zapped data are NaN.
        """
        options = WaterfallOptions(dm, tscrunch, fscrunch, window_s)
        (burst,) = open_burst(
            self.catalog, self.row, beam=beam, dm=dm, window_s=window_s, archive=self._archive
        )
        return read_waterfall(burst, options).to_xarray()

    def fit_model(self, position_deg: tuple[float, float] | None = None) -> BurstFit:
        """Fit the model of `reprocess fit`, and store nothing. `.row` is a row of `burst_fits`.

        `position_deg`, a J2000 RA and Dec, replaces the event's for the barycentric time.
        """
        from reprocess.analysis.burst_fit.candidate import fit_candidate  # compiles its kernels

        return fit_candidate(self.catalog, self.row, self._archive, position_deg)

    def plot(
        self,
        output: PathLike | None = None,
        *,
        dm: float | None = None,
        tscrunch: int | None = None,
        fscrunch: int | None = None,
        window_s: float | None = None,
        all_beams: bool = False,
    ) -> Figure:
        """The Matplotlib figure of `reprocess plot` with these options, saved to `output`."""
        path = None if output is None else check_output(Path(output), [self.catalog])
        options = WaterfallOptions(dm, tscrunch, fscrunch, window_s)
        return plot_candidate(
            self.catalog, self._candidate, path, options, all_beams, self._archive
        )

    def __repr__(self) -> str:
        row = self._candidate.row
        values = f"DM {row['dm']:.1f}, S/N {row['snr']:.1f}, {format_verdict(row)}"
        return f"<candidate {row['candidate_id']}: {values}>"

    def _repr_html_(self) -> str:
        """The summary figure, or the values alone if neither pictures nor samples are left."""
        description = html.escape(repr(self)[1:-1])
        try:
            self.plot().savefig(content := BytesIO(), format="png", dpi=110)
        except Unavailable:
            rows = "".join(
                f"<tr><th>{html.escape(name)}</th><td>{html.escape(value)}</td></tr>"
                for name, value in format_facts(self._candidate).items()
            )
            return f"<table><caption>{description}</caption>{rows}</table>"
        encoded = base64.b64encode(content.getvalue()).decode()
        return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'
