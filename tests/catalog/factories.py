"""Seeded rows for a catalogue, with no search behind them."""

import getpass
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from reprocess.catalog.query.api import query
from reprocess.catalog.query.sql import quote_literal, run_query
from reprocess.catalog.storage import layout
from reprocess.catalog.storage.commit import CatalogWriter
from reprocess.catalog.storage.provenance import bind_settings, record_run
from reprocess.catalog.storage.records.labels import LabelRecord, LabelStore, read_label_history
from reprocess.catalog.storage.rewrite import Change, rewrite_tables
from reprocess.selection.cuts import apply_cuts

SETTINGS = {"dm_max": 5000.0, "zap_mhz": ((1500.0, 1503.0),), "weights": "abc"}


def open_writer(path, settings=SETTINGS):
    bind_settings(path, settings)
    return CatalogWriter(path, settings, record_run(path, settings, weights=settings["weights"]))


def make_pointing(number, beams=(1, 2, 3), per_beam=4, seed=0):
    """The arguments of `Writer.commit` after the collection."""
    rng = np.random.default_rng([number, seed])
    names = [f"p{number}_{beam}.sf" for beam in beams]
    files = [
        {"file": name, "beam": beam, "status": "done", "size_bytes": 1000, "stamp": "1"}
        | {"seconds_searched": 1800.0, "masked_fraction": 0.1, "tsamp_s": 250e-6}
        for name, beam in zip(names, beams, strict=True)
    ]
    n = per_beam * len(beams)
    time_s = rng.uniform(0, 1800, n)
    rows = pd.DataFrame(
        {
            "file": np.repeat(names, per_beam),
            "beam": np.repeat(beams, per_beam),
            "event": np.arange(n),
            "is_primary": True,
            "found_by": "dedisperse",
            "n_beams": 1,
            "time_s": time_s,
            "mjd": 52000 + number + time_s / 86400,
            "ref_freq_mhz": 1516.5,
            "dm": rng.uniform(0, 1000, n),
            "dm_err": 2.0,
            "snr": 7 + rng.exponential(5, n),
            "width_ms": rng.uniform(1, 20, n),
            "freq_lo_mhz": 1230.0,
            "freq_hi_mhz": 1518.0,
            "probability": rng.uniform(0, 1, n),
            "saturated": False,
            "low_dm": rng.random(n) < 0.1,
            "multibeam": rng.random(n) < 0.1,
            "ra_deg": 10.0 * number % 360,
            "dec_deg": -40.0,
            "dm_galactic": 100.0,
        }
    )
    injections = pd.DataFrame(
        {"file": names, "time_s": 5.0, "dm": 300.0, "snr_ideal": 12.0, "recovered": True}
    )
    pictures = {
        row: {"spectrum": np.full((4, 8), rows["snr"][row], "f4"), "bin_s": np.float64(0.001)}
        for row in range(0, n, 2)
    }
    return f"p{number}", files, apply_cuts(rows), injections, pictures


def read_contents(path):
    """All results, without the columns that differ between runs."""
    return {
        table: query(path, f"SELECT * EXCLUDE ({skipped}) FROM {table} ORDER BY ALL").to_csv()
        for table, skipped in {
            "candidates": "run_id",
            "injections": "run_id",
            "files": "run_id, commit_id",
        }.items()
    }


def make_events(**columns):
    """Accepted extragalactic events, one row each. At least one column must be a sequence."""
    defaults = {"snr": 10.0, "dm": 500.0, "dm_err": 1.0, "dm_galactic": 50.0, "width_ms": 4.0}
    defaults |= {"probability": 1.0, "accepted": True, "is_primary": True, "ref_freq_mhz": 1516.5}
    rows = pd.DataFrame(defaults | columns)
    return rows.assign(event=rows.index, time_s=columns.get("time_s", 1.0 + 2 * rows.index))


def commit_beams(writer, pointing, events=None, background=None, beams=({},), **columns):
    """An hour of calibrated data in each of `beams`, which override `columns` of `files`.

    An event is in the first beam, unless it has a `beam`.
    """
    defaults = {"status": "done", "telescope": "Parkes", "receiver": "MULTI", "backend": "AFB"}
    defaults |= {"freq_lo_mhz": 1230.0, "freq_hi_mhz": 1518.0, "ra_deg": 10.0, "dec_deg": -40.0}
    defaults |= {"start_mjd": 52000.0, "quality": "good", "fluence_limit_jy_ms": 1.0}
    durations = ("duration_s", "seconds_searched", "seconds_usable", "seconds_background")
    defaults |= dict.fromkeys(durations, 3600.0)
    files = [
        defaults | {"file": f"{pointing}_{number}.sf", "beam": number} | columns | beam
        for number, beam in enumerate(beams, 1)
    ]

    def locate_rows(rows):
        if rows is None:
            return None
        beam_columns = pd.DataFrame(files)[["beam", "file", "ra_deg", "dec_deg", "start_mjd"]]
        rows = rows.assign(beam=rows.get("beam", 1)).merge(beam_columns)
        return rows.assign(mjd=rows["start_mjd"] + rows["time_s"] / 86400)

    writer.commit("C", pointing, files, locate_rows(events), background=locate_rows(background))


def rewrite_candidates(
    path: layout.PathLike, change: Change, command: str, settings: Mapping[str, Any] | None = None
) -> None:
    """`rewrite_tables` for `candidates` alone."""
    rewrite_tables(path, {"candidates": change}, command, settings)


def set_label(
    path: layout.PathLike,
    candidate_id: str,
    label: str | None,
    *,
    labelled_by: str | None = None,
    comment: str | None = None,
) -> None:
    """Replace all labels of the candidate's event, or withdraw them with None."""
    sql = (
        "SELECT candidate_id FROM candidates WHERE event_id IN "
        f"(SELECT event_id FROM candidates WHERE candidate_id = {quote_literal(candidate_id)})"
    )
    rows = run_query(path, lambda connection: connection.execute(sql).fetchall())
    member_ids = {candidate_id, *(member_id for (member_id,) in rows)}
    store = LabelStore(path)
    replaces = [key for key, r in store.read_records().items() if r.candidate_id in member_ids]
    author = labelled_by or getpass.getuser()
    store.append_record(
        LabelRecord(secrets.token_hex(8), candidate_id, label, author, comment, replaces)
    )


def read_labels(path: layout.PathLike) -> dict[str, str]:
    """{candidate_id: label}, for the candidates on which a current label was given."""
    rows = reversed(read_label_history(layout.get_catalog_root(path)))
    return {row["candidate_id"]: row["label"] for row in rows if row["status"] == "current"}
