import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table

from reprocess.analysis.completeness import compute_wilson_interval, measure_completeness
from reprocess.catalog.export import annotated_tables
from reprocess.catalog.query.api import query
from reprocess.catalog.query.filters import parse_mjd
from reprocess.catalog.query.saved import list_saved_queries
from tests.catalog.factories import make_pointing, open_writer, set_label

SPECIAL_TEXT = "=cmd|'/c <b>&\"ü\x07'!A0"


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    """An FRB, a pulse of a known pulsar, a new Galactic source and some interference."""
    path = tmp_path_factory.mktemp("sky")
    name, files, rows, _, _ = make_pointing(0, beams=(6,))
    rows = rows.assign(
        snr=[23.0, 15.0, 9.0, 50.0],
        dm=[375.0, 2.6, 80.0, 0.0],
        time_s=[1726.7, 10.0, 20.0, 30.0],
        mjd=52114 + (19 * 3600 + 50 * 60 + 1.69) / 86400,
        width_ms=4.0,
        accepted=[True, True, True, False],
        reject_reason=[None, None, None, "low_dm"],
        known_source=[None, "J0437-4715", None, None],
        pos_err_deg=0.12,
    )
    files[0] |= {"source": SPECIAL_TEXT, "backend": SPECIAL_TEXT, "telescope": "Parkes"}
    open_writer(path).commit("SMC", name, files, rows)
    return path


@pytest.fixture
def query_csv(command):
    def run_query(path, *options):
        status, out, err = command("query", "--catalog", path, "--format", "csv", *options)
        assert (status, err) == (0, "")
        return pd.read_csv(io.StringIO(out))

    return run_query


FILTERS = {
    "": "snr > 0",
    "--min-snr 10 --max-snr 14": "10 <= snr <= 14",
    "--min-dm 300 --max-dm 600": "300 <= dm <= 600",
    "--min-dm-excess 500": "dm >= 600",
    "--min-probability 0.8": "probability >= 0.8",
    "--collection P268-*": "collection == 'P268-2001MAY'",
    "--file p0_1.sf --file p3[56]*": "file == 'p0_1.sf' or pointing in ['p35', 'p36']",
    "--since 2001-04-02 --until 2001-04-03": "52001 <= mjd < 52003",
    "--cone 359 -40 9": "ra_deg in [350, 0, 10]",
}


@pytest.mark.parametrize("options", FILTERS)
def test_filters_agree_with_pandas_and_list_the_best_first(filled, query_csv, options):
    rows = query(filled, "FROM candidates").query(f"accepted and ({FILTERS[options]})")
    expected = rows.sort_values("snr", ascending=False)["candidate_id"].tolist()
    assert expected
    assert query_csv(filled, *options.split())["candidate_id"].tolist() == expected


def test_a_cone_ends_where_astropy_says(filled, query_csv):
    centre = SkyCoord("00:20:00 -43:30:00", unit=("hourangle", "deg"))
    distance = centre.separation(SkyCoord(20, -40, unit="deg")).deg
    for scale, inside in ((0.9999, False), (1.0001, True)):
        rows = query_csv(filled, "--all", "--cone", "00:20:00", "-43:30:00", distance * scale)
        assert (20 in rows["ra_deg"].tolist()) == inside


def test_dates():
    assert parse_mjd("2001-07-24") == parse_mjd("52114") == 52114
    assert parse_mjd("2001-07-24T22:00+10:00", end_of_day=True) == 52114.5
    assert parse_mjd("52114", end_of_day=True) == 52115


def test_saved_queries_and_the_known_filter(sky, query_csv, tmp_path):
    assert query_csv(sky, "--saved", "new-frbs")["dm"].tolist() == [375]
    assert query_csv(sky, "--saved", "new-galactic-sources")["dm"].tolist() == [80]
    assert query_csv(sky, "--saved", "known-pulsars")["known_source"].tolist() == ["J0437-4715"]
    assert query_csv(sky, "--saved", "new-frbs", "--min-snr", 30).empty
    assert query_csv(sky, "--known")["snr"].tolist() == [15]
    assert query_csv(sky, "--unknown", "--all")["snr"].tolist() == [23, 9, 50]
    own = tmp_path / "mine.sql"
    own.write_bytes("-- σ ≥ 7\r\nSELECT count(*) n FROM candidates; -- all\r\n".encode("utf-8-sig"))
    assert query_csv(sky, "--saved", own)["n"].tolist() == [4]
    in_checkout = (Path(__file__).parents[2] / "catalogs").glob("*.sql")
    assert sorted(file.stem for file in in_checkout if file.is_file()) == list_saved_queries()


def test_sources_are_computed_when_sql_names_them(sky, query_csv):
    assert query_csv(sky, "--sql", "FROM sources ORDER BY dm")["snr_max"].tolist() == [15, 9, 23]


def test_a_label_finds_a_rejected_candidate(sky, query_csv):
    name = query_csv(sky, "--all")["candidate_id"].iloc[-1]
    set_label(sky, name, "burst")
    assert query_csv(sky, "--label", "burst")["candidate_id"].tolist() == [name]


def test_a_printed_list_says_when_it_is_truncated(filled, command):
    _, out, err = command("query", "--catalog", filled, "--all")
    assert len(out.splitlines()) == 51 and "--limit 0" in err
    _, out, err = command("query", "--catalog", filled, "--all", "--limit", 0, "--columns", "dm")
    assert len(out.split()) == 77 and not err


@pytest.mark.parametrize("suffix", [".fits", ".vot", ".ecsv"])
def test_astropy_reads_values_units_and_nulls(sky, command, tmp_path, suffix):
    file = tmp_path / f"out{suffix}"
    assert command("query", "--catalog", sky, "--output", file) == (0, "", "")
    table = Table.read(file)
    assert table["dm"].tolist() == [375, 2.6, 80]
    assert table["dm"].unit == units.pc / units.cm**3
    assert table["fluence_jy_ms"].unit == units.Jy * units.ms
    assert table["dm_saliency"].mask.all() and table["accepted"].all()
    assert table["known_source"][1] == "J0437-4715"
    for sql in ("FROM files, runs", "FROM candidates WHERE false"):
        assert command("query", "--catalog", sky, "--output", file, "--sql", sql) == (0, "", "")
        assert len(Table.read(file)) == len(query(sky, sql))


def test_parquet_and_json(sky, command, tmp_path):
    command("query", "--catalog", sky, "--output", tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["snr"].to_pylist() == [23, 15, 9]
    assert table.field("width_ms").metadata[b"unit"] == b"ms"
    _, out, _ = command("query", "--catalog", sky, "--format", "json", "--sql", "FROM files")
    assert json.loads(out)[0]["source"] == SPECIAL_TEXT


def test_names_as_users_type_them(tmp_path, query_csv, command):
    name, files, rows, *_ = make_pointing(0, beams=(1, 11), per_beam=1)
    files = [file | {"file": f"raw/{file['beam']}.sf"} for file in files]
    open_writer(tmp_path).commit("P268", name, files, rows.assign(file=["raw/1.sf", "raw/11.sf"]))
    for pattern in ("1.sf", "raw/1.sf", "1.s?"):
        found = query_csv(tmp_path, "--all", "--collection", "P268/", "--file", pattern)
        assert found["beam"].tolist() == [1]
    for name in ("query", "completeness"):
        status, _, err = command(name, "--catalog", tmp_path, "--collection", "p268")
        assert status == 0 and "matches 'p268'. Nearest: 'P268'" in err


def test_header_text_is_escaped(sky, query_csv, command):
    row = query_csv(sky, "--sql", "SELECT source, '-40:37:14' AS dec, -1 AS n FROM files").iloc[0]
    assert row.tolist() == ["'" + SPECIAL_TEXT, "-40:37:14", -1]
    assert "\x07" not in command("query", "--catalog", sky, "--sql", "FROM files")[1]
    assert command("query", "--catalog", sky, "--collection", "' OR ''='")[1].count("\n") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sql", "FROM candidate"], "The tables are candidates"),
        (["--sql", "SELECT nope FROM files"], "nope"),
        (["--sql", "SELEC 1"], "syntax error"),
        (["--sql", ""], "SELECT"),
        (["--sql", "SELECT file::INTEGER FROM files", "--format", "parquet"], "p0_6.sf"),
        (["--saved", "frbs"], "new-frbs"),
        (["--columns", "snr,dmm"], "no column 'dmm': try dm"),
        (["--since", "24/7/2001"], "not a date"),
        (["--cone", "25:00:00", "0", "1"], "RA of 0 to 360"),
        (["--cone", "north", "0", "1"], "not an angle"),
        (["--min-snr", "nan"], "needs a number"),
        (["--format", "voevent"], "--id"),
        (["--format", "cand", "--columns", "dm"], "needs the columns"),
        (["--format", "fits"], "at most 2 rows"),
        (["--catalog", "nowhere"], "no catalogue in nowhere"),
    ],
)
def test_invalid_options_are_reported_and_preserve_the_output(
    sky, command, tmp_path, monkeypatch, options, message
):
    monkeypatch.setattr(annotated_tables, "ASTROPY_MAX_ROWS", 2)
    file = tmp_path / "out.csv"
    file.write_text("earlier")
    status, out, err = command("query", "--catalog", sky, "--output", file, *options)
    assert (status, out) == (1, "") and message in err
    assert file.read_text() == "earlier" and list(tmp_path.iterdir()) == [file]


def test_ctrl_c_stops_an_endless_query(sky, command):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1.5)
    try:
        sql = f"SELECT sum(hash(range)) FROM range({10**15})"
        assert command("query", "--catalog", sky, "--sql", sql) == (130, "", "")
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_status(filled, command):
    status, out, _ = command("status", "--catalog", filled)
    accepted = query(filled, "FROM candidates")["accepted"].sum()
    assert status == 0
    assert out.splitlines()[3].split() == ["total", "19", "1", "1", "9.500", "76", str(accepted)]
    assert "P050/ü/bad.sf: no SUBINT table \\x1b[2J" in out


def test_status_and_query_load_no_slow_library(filled):
    script = (
        "import sys; from reprocess.cli.main import main\n"
        "for args in ['status'], ['query'], ['query', '--format', 'csv'], ['completeness']:\n"
        "    assert main([*args, '--catalog', sys.argv[1]]) == 0\n"
        "assert not {'pandas', 'astropy', 'xarray', 'dask', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, filled], check=True, stdout=subprocess.DEVNULL)


def test_wilson_interval_covers_the_truth_two_times_in_three():
    found = np.random.default_rng(0).binomial(200, 0.8, 2000)
    intervals = np.array([compute_wilson_interval(k, 200) for k in found])
    assert np.mean((intervals[:, 0] < 0.8) & (intervals[:, 1] > 0.8)) == pytest.approx(0.68, 0.07)
    assert compute_wilson_interval(9, 9) == (0.9, 1.0)


def test_completeness_shows_where_bursts_are_lost(tmp_path, command):
    """Faint bursts are never found, and the classifier loses half of the bright, wide ones."""
    name, files, *_ = make_pointing(0)
    files = [file | {"duration_s": 1800.0} for file in files]
    lost_at = ["search"] * 10 + [None] * 25 + ["classifier"] * 5
    injections = pd.DataFrame(
        {
            "file": files[0]["file"],
            "time_s": 1.0,
            "dm": 500.0,
            "band_fraction": 1.0,
            "snr_ideal": [6.5] * 10 + [20.0] * 30,
            "width_ms": [1.5] * 30 + [40.0] * 10,
            "recovered": [stage is None for stage in lost_at],
            "lost_at": lost_at,
        }
    )
    writer = open_writer(tmp_path)
    writer.commit("A", name, files, None, injections)
    writer.commit("B", *make_pointing(1))
    found = measure_completeness(tmp_path, ["A"])
    assert [(b.low, b.fraction) for b in found.curves["snr_ideal"]] == [(6, 0), (20, 25 / 30)]
    assert [(b.low, b.n, b.fraction) for b in found.curves["width_ms"]] == [
        (1, 20, 1),
        (32, 10, 0.5),
    ]
    assert found.lost == {"search": 10, "classifier": 5}
    assert found.lost_bright == {"search": 0, "classifier": 5}
    assert (found.hours_searched, found.hours_unmasked, found.hours_on_sky) == (1.5, 1.35, 0.5)
    assert "Recovered 28 of 43" in command("completeness", "--catalog", tmp_path)[1]
    assert "No bursts" in command("completeness", "--catalog", tmp_path, "--collection", "C")[1]


def test_hours_with_dropped_rows_and_beams_that_have_no_number(tmp_path):
    """Two beams, each in two files of an hour. A quarter of one file was dropped."""
    file = {"status": "done", "duration_s": 3600.0, "seconds_searched": 3600.0}
    file |= {"masked_fraction": 0.0}
    files = [file | {"file": f"{n}.fil", "start_mjd": 52000 + n % 2 / 24} for n in range(4)]
    files[0] |= {"seconds_searched": 2700.0, "masked_fraction": 0.25}
    open_writer(tmp_path).commit("A", "p", files)
    found = measure_completeness(tmp_path)
    hours = found.hours_searched, found.hours_unmasked, found.hours_on_sky
    assert hours == pytest.approx((3.75, 3.75, 2))
