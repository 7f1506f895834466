"""A catalogue of three beams with raw data and decoys, made without a search."""

import numpy as np
import pandas as pd

from reprocess.catalog.storage.encoding.schema import get_header_columns
from reprocess.crossmatch.annotate import annotate_candidates
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.inference.classifier.cutouts import extract_cutouts
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.events import create_event
from reprocess.selection.cuts import apply_cuts
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from tests.catalog.factories import open_writer

MARKUP = "<img src=x onerror=hacked=1>'\"{{7*7}}</script>"
DURATION_S = 7.168
# In the order of their ranks. The first two are one source, and the last is rejected.
BURSTS = [
    Burst(1.0 + index, dm, 4.0, 30 - 3 * index)
    for index, dm in enumerate([500.0, 500.0, 50.0, 120.0, 220.0, 340.0])
]


def write_catalog(path, data_directory):
    """The bursts are in beam 6. The first is also in beam 13, and beam 1 holds only noise."""
    centre = backends.survey(DURATION_S, start_day=52114, ra_deg=19.525, dec_deg=-75.205)
    headers = {header.beam: header for header in backends.multibeam(centre)}
    bursts_by_beam = {1: [], 6: BURSTS, 13: [Burst(1.0, 500.0, 4.0, 14)]}
    files, observations = [], {}
    for beam, bursts in bursts_by_beam.items():
        observations[beam] = simulate(headers[beam], beam, bursts=bursts)
        write_psrfits(data_directory / f"{beam}.sf", observations[beam])
        files.append(
            get_header_columns(headers[beam])
            | {"file": f"{beam}.sf", "path": str(data_directory / f"{beam}.sf"), "status": "done"}
            | {"source": MARKUP, "seconds_searched": DURATION_S, "seconds_background": 3.584}
        )
    band = {"freq_lo_mhz": 1230, "freq_hi_mhz": 1518, "width_ms": 6.0, "snr_dm0": 3, "dm_err": 1.5}
    events = np.array([create_event(time_s=b.time_s, dm=b.dm, snr=b.snr, **band) for b in BURSTS])
    cutouts = extract_cutouts(Pyramid(observations[6]), events)
    pictures = [cutouts.get_picture(index) for index in range(len(events))]
    rows = pd.DataFrame(events[[*range(6), 0]]).assign(
        event=[*range(6), 0],
        beam=[6] * 6 + [13],
        file=["6.sf"] * 6 + ["13.sf"],
        is_primary=[True] * 6 + [False],
        probability=[1, 1, 1, 1, 1, 0.1, 1],
        multibeam=False,
        ref_freq_mhz=centre.ref_freq_mhz,
        mjd=lambda rows: centre.start_mjd + rows["time_s"] / 86400,
    )
    rows.loc[6, "snr"] = 14.0
    rows = annotate_candidates(rows, headers[6]).assign(known_source=None)
    fitted = {"event_ra_deg": 19.5, "event_dec_deg": -75.25, "event_pos_err_deg": 0.05}
    rows = apply_cuts(rows.assign(**fitted, dispersion_index=-2.01, dispersion_index_err=0.04))
    rows = rows.assign(possible_source=["J0100-7211"] + [None] * 6, separation_arcmin=21.0)
    background = rows[3:5].assign(snr=[9.0, 8.0], pictures=pictures[3:5])
    injections = pd.DataFrame({"file": "6.sf", "time_s": [0.5, 0.7], "dm": 500.0}).assign(
        found_dm=500.0, found_snr=25.0, found_width_ms=6.0, pictures=pictures[:2]
    )
    writer = open_writer(path, {"weights": "abc"})
    writer.commit(
        "C", "p1", files, rows, injections, dict(enumerate(pictures)), background=background
    )
