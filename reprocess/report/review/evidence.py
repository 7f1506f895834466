"""What the page loads after a card: the raw data of every beam, and the source's other bursts."""

import base64
import math
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from reprocess.analysis.raw_data.burst import BurstSamples, open_burst
from reprocess.analysis.raw_data.waterfall import WaterfallOptions, read_waterfall
from reprocess.analysis.sources import link_events
from reprocess.catalog.query.filters import Filters, build_simulation_condition
from reprocess.catalog.query.sql import Connection, run_query
from reprocess.catalog.storage.encoding.pictures import Pictures
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.core.dispersion import compute_delay_s
from reprocess.errors import Unavailable
from reprocess.report.candidate import Candidate, Row
from reprocess.report.captions import format_measurements, format_utc
from reprocess.report.pages import build_panels, render_template
from reprocess.report.review.queue import compute_key

# About 250 kB for 13 beams: the candidate's own is fine enough to show structure, the rest coarse.
OWN_SHAPE = 128, 1024  # most rows and time bins
OTHER_SHAPE = 32, 256
BINS_PER_WIDTH = 12  # in the candidate's beam, where the sampling allows
MAX_SHOWN_BURSTS = 12
_MISSING = -128
_MIN_STEP_SIGMA = 1 / 16  # quantisation that adds no visible noise

_MEMBER_COLUMNS = [
    *("candidate_id", "collection", "file", "known_source", "seed"),
    *("mjd", "snr", "dm", "width_ms"),
]


class EvidenceReader:
    def __init__(self, catalog: Path, archive: str = "") -> None:
        self._catalog, self._archive = catalog, archive
        self._sources: dict[str, list[Row]] | None = None
        self._sources_lock = threading.Lock()

    def read_beams(self, candidate: Candidate) -> dict[str, Any]:
        """The `waterfalls` of all beams that can be read, the candidate's first, and a `note`."""
        try:
            bursts = open_burst(self._catalog, candidate.row, all_beams=True, archive=self._archive)
        except Unavailable as error:
            return {"waterfalls": [], "note": f"Only the stored cut-out is available: {error}."}
        waterfalls = [_encode_beam(burst, order) for order, burst in enumerate(bursts)]
        note = ""
        if len(bursts) < len(candidate.beams):
            note = f"{len(bursts)} of {len(candidate.beams)} beams were searched and can be read."
        return {"waterfalls": sorted(waterfalls, key=lambda w: not w["is_own"]), "note": note}

    def render_source(self, candidate: Candidate) -> str:
        with self._sources_lock:  # linking takes seconds in a large catalogue, so it is done once
            if self._sources is None:
                self._sources = run_query(self._catalog, _read_sources)
        row = candidate.row
        names = row["event_id"], row["known_source"], row["possible_source"]
        members = next(filter(None, map(self._sources.get, names)), [])
        others = [member for member in members if member["candidate_id"] != row["event_id"]]
        shown = others[:MAX_SHOWN_BURSTS]
        pictures = load_pictures(self._catalog, shown)
        bursts = [_describe_burst(each, pictures.get(each["candidate_id"], {})) for each in shown]
        return render_template("review_source.html", bursts=bursts, total=len(others))


def encode_cutout(row: Row, pictures: Pictures) -> dict[str, Any] | None:
    """The stored cut-out, which the viewer shows until raw data arrives, or if that is gone."""
    if "spectrum" not in pictures:
        return None
    left_s, right_s, top_mhz, bottom_mhz = pictures["spectrum_axes"].tolist()
    sigma = pictures["spectrum"].astype(np.float32)
    sigma[sigma == 0] = np.nan
    edges_mhz = np.linspace(top_mhz, bottom_mhz, len(sigma) + 1)
    bin_s = (right_s - left_s) / sigma.shape[1]
    encoded = _encode_waterfall(sigma, row["dm"], left_s, bin_s, edges_mhz)
    return encoded | {"origin": "the stored cut-out"}


def _encode_beam(burst: BurstSamples, order: int) -> dict[str, Any]:
    header = burst.header
    bin_samples = burst.width_ms / 1e3 / header.tsamp_s / BINS_PER_WIDTH
    # Coarsely sampled data gets fewer bins, so that the window is a similar number of widths.
    needed_count = 2 ** math.ceil(math.log2(OWN_SHAPE[1] * bin_samples))
    own_bin_count = min(max(needed_count, OTHER_SHAPE[1]), OWN_SHAPE[1])
    window_samples = own_bin_count * max(round(bin_samples), 1)
    row_count, bin_count = (OWN_SHAPE[0], own_bin_count) if burst.is_own_beam else OTHER_SHAPE
    options = WaterfallOptions(
        tscrunch=window_samples // bin_count,
        fscrunch=math.ceil(header.nchan / row_count),
        window_s=window_samples * header.tsamp_s,
    )
    data = read_waterfall(burst, options)
    left_s = float(data.times_s[0] - data.bin_s / 2)
    encoded = _encode_waterfall(
        data.sigma[::-1], data.dm, left_s, data.bin_s, data.freq_edges_mhz[::-1]
    )
    return encoded | {
        "origin": "the raw data",
        "beam_name": f"Beam {header.beam or 'without a number'}",
        "is_own": burst.is_own_beam,
        "order": order,
    }


def _encode_waterfall(
    sigma: np.ndarray, dm: float, left_s: float, bin_s: float, edges_mhz: np.ndarray
) -> dict[str, Any]:
    """`sigma` has the highest frequency first, and NaN where data is missing."""
    scale = max(float(np.abs(np.nan_to_num(sigma)).max()) / 127, _MIN_STEP_SIGMA)
    values = np.nan_to_num(np.rint(sigma / scale), nan=_MISSING).astype(np.int8)
    delays_s = compute_delay_s(1, (edges_mhz[:-1] + edges_mhz[1:]) / 2, edges_mhz[0])
    return {
        "data": base64.b64encode(values.tobytes()).decode(),
        "scale": scale,
        "missing": _MISSING,
        "dm": dm,
        "start_ms": 1e3 * left_s,
        "bin_ms": 1e3 * bin_s,
        "top_mhz": float(edges_mhz[0]),
        "bottom_mhz": float(edges_mhz[-1]),
        # Per unit of DM, and about their mean, so that the pulse stays in the centre.
        "delays_ms": (1e3 * (delays_s - delays_s.mean())).tolist(),
    }


def _read_sources(connection: Connection) -> dict[str, list[Row]]:
    """Each source's events, brightest first, under each of their IDs and under its name."""
    events = link_events(connection, build_simulation_condition(connection, Filters()))
    by_source: dict[int, list[Row]] = defaultdict(list)
    for row in events[_MEMBER_COLUMNS].replace(np.nan, None).to_dict("records"):
        by_source[row["seed"]].append(row)
    return {
        name: members
        for members in by_source.values()
        for row in members
        for name in (row["candidate_id"], row["known_source"])
        if name
    }


def _describe_burst(row: Row, pictures: Pictures) -> dict[str, Any]:
    return {
        "id": row["candidate_id"],
        "key": compute_key(row["candidate_id"]),
        "facts": format_measurements(row),
        "utc": format_utc(row["mjd"]),
        "spectrum": build_panels(row, pictures, dedispersed_only=True).get("spectrum"),
    }
