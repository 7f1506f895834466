"""A small catalogue with real pictures in it, made without a search: the bursts are known."""

from dataclasses import replace

import numpy as np
import pandas as pd

from reprocess.catalog.storage.encoding.schema import get_header_columns
from reprocess.crossmatch.annotate import annotate_candidates
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.inference.classifier.cutouts import extract_cutouts
from reprocess.inference.model import load_model
from reprocess.inference.saliency.maps import compute_saliency
from reprocess.inference.saliency.sweep_view import cut_view
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.events import create_event
from reprocess.selection.cuts import apply_cuts
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.noise import simulate
from tests.catalog.factories import open_writer

# Markup for HTML, a script, a template and Matplotlib's mathtext, which cannot parse it.
MARKUP = "$\\bad{$<img src=x onerror=hacked=1>'\"{{7*7}}</script>"
COLLECTION = "C" + MARKUP
BURSTS = {  # by the part that each plays in the tests, in the order of their ranks
    "frb": Burst(1.0, 500.0, 4.0, 30),
    "second": Burst(2.5, 40.0, 2.0, 18),
    "pulsar": Burst(3.5, 120.0, 6.0, 40),
    "rejected": Burst(4.5, 250.0, 5.0, 25),
    "undrawn": Burst(5.5, 300.0, 3.0, 20),
}


def write_catalog(path, data_directory):
    """One pointing. The bursts are in beam 6, the FRB is also in 13, and beam 2 failed."""
    centre = backends.survey(7.168, start_day=52114, ra_deg=19.525, dec_deg=-75.205)
    headers = backends.multibeam(replace(centre, source=MARKUP))
    files = [
        {"file": f"{header.beam}{MARKUP}.sf", "status": "done", "seconds_searched": 7.168}
        | get_header_columns(header)
        for header in headers
    ]
    observation = simulate(headers[5], 1, bursts=list(BURSTS.values()))
    files[5]["path"] = str(data_directory / "beam6.sf")
    write_psrfits(data_directory / "beam6.sf", observation)
    files[1] |= {"status": "failed", "message": MARKUP, "seconds_searched": None}

    events = np.array([_build_event(burst, centre) for burst in BURSTS.values()])
    pyramid, model = Pyramid(observation), load_model()
    cutouts = extract_cutouts(pyramid, events)
    maps = [fit.arrays for fit in compute_saliency(pyramid, events[:3], model)]
    views = [*maps, cut_view(pyramid, events[3]).to_arrays()]
    pictures = {row: cutouts.get_picture(row) | view for row, view in enumerate(views)}

    rows = pd.DataFrame(events[[0, 1, 2, 3, 4, 0]]).assign(
        event=[0, 1, 2, 3, 4, 0],
        beam=[6] * 5 + [13],
        file=[files[5]["file"]] * 5 + [files[12]["file"]],
        is_primary=[True] * 5 + [False],
        probability=[1, 1, 1, 0.2, 0.1, 1],
        multibeam=False,
        ref_freq_mhz=centre.ref_freq_mhz,
        mjd=lambda rows: centre.start_mjd + rows["time_s"] / 86400,
    )
    rows.loc[5, "snr"] = 12.0
    rows = annotate_candidates(rows, headers[5]).assign(
        known_source=[None, None, MARKUP, None, None, None]
    )
    injections = pd.DataFrame(
        {"file": files[0]["file"], "time_s": 1.0, "dm": 300.0, "snr_ideal": [6.5, 11, 14, 25]}
    ).assign(recovered=[False, True, True, True], lost_at=["search", None, None, None])
    writer = open_writer(path, {"weights": model.digest})
    writer.commit(COLLECTION, "p1", files, apply_cuts(rows), injections, pictures)


def _build_event(burst, header):
    width_ms = 1000 * burst.compute_recorded_width_s(header)
    fields = {"time_s": burst.time_s, "dm": burst.dm, "dm_err": 1.5, "snr": burst.snr, "snr_dm0": 3}
    fields |= {"width_ms": width_ms, "freq_lo_mhz": 1230, "freq_hi_mhz": 1518}
    return create_event(**fields, dispersion_index=-2)
