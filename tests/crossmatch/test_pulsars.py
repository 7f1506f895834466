import functools
import io
import logging
import random
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from reprocess.catalog.query.api import query, query_records
from reprocess.cli.main import main
from reprocess.core.coordinates import compute_separation_deg
from reprocess.crossmatch.annotate import MATCH_COLUMNS, annotate_candidates
from reprocess.crossmatch.psrcat import find_psrcat, read_psrcat
from reprocess.crossmatch.settings import SkySettings
from reprocess.errors import ReprocessError
from tests.catalog.factories import open_writer
from tests.crossmatch.made_up import PSRCAT, commit, parkes, pulses


@pytest.fixture(autouse=True)
def psrcat_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("PSRCAT_FILE", raising=False)
    (tmp_path / "psrcat.db").write_text(PSRCAT, encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "psrcat.db"


def match_names(psrcat_path, ra_deg, dec_deg, dm):
    rows = annotate_candidates(pulses(dm=dm), parkes(ra_deg, dec_deg), read_psrcat(psrcat_path))
    return rows.known_source.fillna("").tolist()


def test_bad_records_are_skipped_and_counted(psrcat_path):
    psrcat = read_psrcat(psrcat_path)
    assert (psrcat.version, psrcat.n_without_dm, psrcat.n_invalid) == ("9.9", 1, 2)
    assert psrcat.pulsars["dec_deg"] == pytest.approx([-45.176354, -0.5, -0.5])


def test_corrupt_values_raise_no_exception(psrcat_path):
    rng = random.Random(5)
    for _ in range(300):
        tokens = PSRCAT.split(" ")
        position = rng.choice([index for index, token in enumerate(tokens) if token])
        tokens[position] = (
            rng.choice(["", "inf", "-1", "1e999", "1:2:3:4", "0", "1:nan", "é"]) + "\n"
        )
        psrcat_path.write_text(" ".join(tokens), encoding="utf-8")
        pulsars = read_psrcat(psrcat_path).pulsars
        assert all(np.isfinite(pulsars[key]).all() for key in pulsars.dtype.names[1:])


def test_beam_and_dm_must_both_agree(psrcat_path):
    assert match_names(psrcat_path, 15.06, -0.5, [99, 105, 120]) == ["J0100-0030", "J0101-0030", ""]
    assert match_names(psrcat_path, 15.0, 0.0, [100]) == [""]
    assert match_names(psrcat_path, None, None, [100]) == [""]


def test_a_bright_pulsar_is_named_in_sidelobes(psrcat_path):
    assert match_names(psrcat_path, 128.836, -44.0, [68, 200]) == ["J0835-4510", ""]
    assert match_names(psrcat_path, 128.836, -41.0, [68]) == [""]


def test_the_real_catalogue(real_data):
    psrcat = read_psrcat(real_data / "psrcat/psrcat.db")
    assert (psrcat.version, len(psrcat.pulsars), psrcat.n_invalid) == ("1.59", 2566, 0)
    # A J name spells the position, which checks the 258 given in ecliptic coordinates too.
    named = psrcat.pulsars[
        [name[6:10].isdigit() and len(name) == 10 for name in psrcat.pulsars["name"]]
    ]
    ra_deg = [15 * int(name[1:3]) + int(name[3:5]) / 4 for name in named["name"]]
    dec_deg = [int(f"{n[5]}1") * (int(n[6:8]) + int(n[8:]) / 60) for n in named["name"]]
    separations = compute_separation_deg(ra_deg, dec_deg, named["ra_deg"], named["dec_deg"])
    assert separations.max() < 1


@pytest.fixture(scope="module")
def real_psrcat(real_data):
    return read_psrcat(real_data / "psrcat/psrcat.db")


def match_near(psrcat, name, offset_arcmin, **columns):
    (pulsar,) = psrcat.pulsars[psrcat.pulsars["name"] == name]
    header = parkes(pulsar["ra_deg"], pulsar["dec_deg"] + offset_arcmin / 60)
    return annotate_candidates(pulses(header, **columns), header, psrcat).fillna(
        dict.fromkeys(MATCH_COLUMNS[:2], "")
    )


@pytest.mark.parametrize(
    ("name", "offset_arcmin", "dm", "dm_err", "column"),
    [
        ("J1644-4559", 68, 500, 2, "possible_source"),
        ("J1644-4559", 68, 500, 5, "possible_source"),
        ("J1019-5749", 3, 1088, 5, "possible_source"),
        ("J1019-5749", 3, 1045, 5, "known_source"),
        ("J1644-4559", 20, 480, 5, "known_source"),
        ("J1644-4559", 68, 480, 2, "known_source"),  # in a far sidelobe
        ("J0835-4510", 60, 69, 1, "known_source"),
        ("J1819-1458", 7, 198, 2, "known_source"),  # an RRAT, with no catalogued flux
    ],
)
def test_only_a_probable_match_is_known(real_psrcat, name, offset_arcmin, dm, dm_err, column):
    row = match_near(real_psrcat, name, offset_arcmin, dm=[dm], dm_err=dm_err).iloc[0]
    assert row[column] == row.known_source + row.possible_source == name
    assert row.separation_arcmin == pytest.approx(offset_arcmin)


def test_published_discoveries_match_no_pulsar(real_psrcat):
    for ra_deg, dec_deg, dm in [(283.02, -8.493, 745.0), (288.68, 2.437, 41.0)]:
        rows = annotate_candidates(
            pulses(dm=[dm], dm_err=5.0), parkes(ra_deg, dec_deg), real_psrcat
        )
        assert rows.known_source.isna().all()


def test_pulses_in_the_main_lobe_keep_their_name(real_psrcat):
    rng = np.random.default_rng(0)
    pulsars = rng.choice(real_psrcat.pulsars[real_psrcat.pulsars["dm"] > 5], 200, replace=False)
    for pulsar in pulsars:
        dm = pulsar["dm"] + rng.normal(0, 1.0, 1)
        row = match_near(real_psrcat, pulsar["name"], rng.uniform(0, 7), dm=dm).iloc[0]
        assert row.known_source  # in a globular cluster, it may be that of a neighbour


def test_the_period_decides_between_a_pulsar_and_a_new_source(real_psrcat):
    rng = np.random.default_rng(1)
    turns = np.sort(rng.choice(400, 60, replace=False)) + rng.normal(0, 0.01, 60)

    def match_train(period_s, offset_arcmin, count=None):
        mjd = 53000 + turns[:count] * period_s / 86400
        return match_near(real_psrcat, "J1644-4559", offset_arcmin, dm=479.0, mjd=mjd)

    assert (match_train(0.45506, 240, count=1).known_source == "").all()
    assert (match_train(0.45506, 240).known_source == "J1644-4559").all()
    assert (match_train(1.2345, 68, count=1).known_source == "J1644-4559").all()
    assert (match_train(1.2345, 68).possible_source != "").all()


def test_the_lookup_order(psrcat_path, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("reprocess"), "propagate", True)
    with caplog.at_level(logging.INFO, "reprocess"):
        assert find_psrcat(SkySettings()) is None
    assert caplog.text.count("not being named") == 1
    monkeypatch.setenv("PSRCAT_FILE", str(psrcat_path))
    assert find_psrcat(SkySettings()).version == "9.9"
    with pytest.raises(ReprocessError, match="No such file"):
        find_psrcat(SkySettings(psrcat=str(psrcat_path) + "x"))
    with pytest.raises(ReprocessError, match=r"is not a psrcat\.db"):
        find_psrcat(SkySettings(psrcat=__file__))


def test_it_is_downloaded_once_and_only_if_valid(psrcat_path, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.add(psrcat_path, "psrcat_tar/psrcat.db")
    (tmp_path / "whole.tar.gz").write_bytes(packed.getvalue())
    (tmp_path / "cut.tar.gz").write_bytes(packed.getvalue()[:300])
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for name in ("missing", "cut.tar.gz"):
            with pytest.raises(ReprocessError, match="cannot download"):
                find_psrcat(SkySettings("download", f"{url}/{name}"))
        assert find_psrcat(SkySettings()) is None
        for name in ("whole.tar.gz", "missing"):
            assert find_psrcat(SkySettings("download", f"{url}/{name}")).version == "9.9"
        server.shutdown()
    assert find_psrcat(SkySettings()).version == "9.9"


def test_crossmatch(psrcat_path, tmp_path, capsys):
    catalog = tmp_path / "catalog"
    commit(open_writer(catalog), "a.sf", 15.0, -0.5, [1, 2], dm=[100, 300], known_source="old")
    stored = functools.partial(query_records, catalog, "FROM candidates ORDER BY dm")
    before = stored()
    assert main(["crossmatch", "--catalog", str(catalog)]) == 1
    assert stored() == before
    assert main(["crossmatch", "--catalog", str(catalog), "--psrcat", str(psrcat_path)]) == 0
    assert "1 of 2 accepted" in capsys.readouterr().out
    assert stored() == [
        before[0] | {"known_source": "J0100-0030", "separation_arcmin": 0},
        before[1] | {"known_source": None},
    ]
    assert {"psrcat_version": "9.9"} in query_records(catalog, "SELECT psrcat_version FROM runs")


def test_crossmatch_reproduces_the_matches_of_a_run(psrcat_path, tmp_path):
    rows = pulses(dm=[68.0, 71.0, 68.0, 200.0], snr=[10, 10, 3000, 10], time_s=[1.0, 2, 3, 4])
    rows = rows.assign(mjd=53000 + rows.time_s / 86400, dm_err=0.1, width_ms=2.0)
    expected = annotate_candidates(rows, parkes(128.836, -44.0), read_psrcat(psrcat_path))
    assert expected.known_source.count() and expected.possible_source.count()
    stored = expected.drop(columns=[*MATCH_COLUMNS, "ra_deg", "dec_deg"])
    commit(open_writer(tmp_path), "a.sf", 128.836, -44.0, rows.time_s, **stored)
    assert main(["crossmatch", "--catalog", str(tmp_path), "--psrcat", str(psrcat_path)]) == 0
    actual = query(tmp_path, f"SELECT {', '.join(MATCH_COLUMNS)} FROM candidates ORDER BY time_s")
    assert actual.to_csv() == expected[list(MATCH_COLUMNS)].to_csv()
