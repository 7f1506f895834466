"""Catalogues with known results and no pictures, for tests of the report."""

import json
import re

import pandas as pd

from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.flags import flag_files
from reprocess.cli.main import main
from tests.catalog.factories import commit_beams, make_events, make_pointing, open_writer, set_label

PERIOD_S = 0.7134
ROTATIONS = (3, 10, 21, 22, 40, 57, 58, 71, 95, 118, 131, 150)
TRUNCATED = "truncated: 7 of 16 rows are whole"


def write_report(catalog, output, *options):
    assert main(["report", f"--catalog={catalog}", f"--output={output}", *options]) == 0
    return output / "index.html"


def read_entries(index):
    return json.loads(re.search(r'id="entries"[^>]*>(.*?)</script>', index.read_text())[1])


def write_calibrated_survey(path):
    """18 events in 19 rows, of which 5 are selected and of no known source.

    | DM | Events |
    | 300 | a repeater: three, in two pointings at RA 359.9 |
    | 900 | one, in two beams |
    | 1500 | one that is rejected, and labelled a burst |
    | 60 | one that is accepted, and labelled interference |
    | 30 | a known pulsar: twelve, of which the last is flagged |

    The background covers half of the data, and has three events.
    """
    writer = open_writer(path)
    shared = {"seconds_background": 1800.0}
    repeater_field = shared | {"ra_deg": 359.9, "dec_deg": -0.5}
    events = make_events(dm=[300.0, 301.0, 60.0], snr=[20.0, 12.0, 40.0])
    background = make_events(snr=[7.2, 7.6, 9.0], probability=0.9)
    commit_beams(writer, "a", events, background, **repeater_field)
    beams = [{"message": TRUNCATED}]
    commit_beams(
        writer, "b", make_events(dm=[299.0]), None, beams, start_mjd=52100.0, **repeater_field
    )

    events = make_events(
        dm=[900.0, 900.0, 1500.0],
        snr=[30.0, 9.0, 8.0],
        time_s=[5.0, 5.0, 50.0],
        beam=[1, 2, 1],
        is_primary=[True, False, True],
        accepted=[True, True, False],
        reject_reason=[None, None, "classifier"],
    ).assign(event=[0, 0, 1])
    beams = [{}, {"quality": "degraded", "quality_reason": "noise diode", "dec_deg": -39.515}]
    commit_beams(writer, "c", events, None, beams, ra_deg=200.0, start_mjd=52200.0, **shared)

    times_s = [PERIOD_S * rotation for rotation in ROTATIONS]
    events = make_events(time_s=times_s, dm=30.0, known_source="J0040-4000")
    commit_beams(writer, "d", events, start_mjd=52300.0, **shared)

    unsearched = [
        {"file": "fold.sf", "status": "skipped", "message": "fold-mode data"},
        {"file": "bad.sf", "status": "failed", "message": "not a FITS file"},
    ]
    writer.commit("C", None, unsearched, pd.DataFrame())
    flag_files(path, "d_1.sf", "radar", from_s=100.0, to_s=200.0)
    for dm, label in ((1500, "burst"), (60, "interference")):
        set_label(path, get_event_id(path, dm), label)
    return path


def get_event_id(catalog, dm):
    return query_records(catalog, "SELECT event_id FROM events WHERE dm = ?", [dm])[0]["event_id"]


def write_random_survey(path):
    """1200 events all round the sky, with no calibration."""
    writer = open_writer(path)
    for number in range(0, 36, 9):
        name, files, rows, injections, _ = make_pointing(number, per_beam=100)
        header = {"ra_deg": 10.0 * number, "dec_deg": -40.0, "start_mjd": 52000.0 + number}
        files = [file | header | {"duration_s": 1800.0} for file in files]
        writer.commit("survey", name, files, rows, injections)
    return path
