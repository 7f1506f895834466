"""A merge counts each observation once, keeps everything else, and survives being killed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reprocess.catalog.query.api import query, query_records
from reprocess.catalog.query.flags import flag_files
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.catalog.storage.records.burst_fits import save_fit
from reprocess.cli.main import main
from tests.catalog.factories import SETTINGS, make_pointing, open_writer, set_label

FORMAT_1 = Path(__file__).parents[1] / "catalog" / "format1"
HEADER = {"duration_s": 1800.0, "nchan": 96, "nbits": 1, "freq_lo_mhz": 1230, "freq_hi_mhz": 1518}
TABLES = ("candidates", "files", "injections", "label_history", "flags", "burst_fits", "runs")


def add_pointing(catalog, number, collection="C", beams=(1, 2, 3), content="", **options):
    """Every beam sees the same four bursts. `content` makes other data of the same name."""
    name, files, rows, injections, pictures = make_pointing(number, beams)
    bursts = make_pointing(number, beams=(1,))[2]
    for column in ("time_s", "dm", "width_ms"):
        rows[column] = list(bursts[column]) * len(beams)
    rows["time_s"] += options.get("shift_s", 0)
    rows = rows.assign(
        event=rows.index % 4, is_primary=rows["beam"] == beams[0], n_beams=len(beams)
    )
    for file in files:
        digest = f"{number}-{file['beam']}{content}"
        file |= HEADER | {"start_mjd": 52000.0 + number, "ra_deg": 1.0, "dec_deg": 1.0}
        file |= {"fingerprint": f"{number}-{file['beam']}", "content_hash": digest}
    writer = open_writer(catalog, SETTINGS | options.get("settings", {}))
    writer.commit(collection, name, files, rows, injections, pictures)
    return query_records(catalog, "FROM candidates WHERE pointing = ? ORDER BY beam, dm", [name])


def annotate(catalog, row, label):
    set_label(catalog, row["candidate_id"], label, labelled_by=catalog.name)
    fit = {"candidate_id": row["candidate_id"], "fitted_at": "2027-01-01 00:00:00"}
    save_fit(catalog, fit | {"dm_structure": row["dm"]})
    flag_files(catalog, row["file"], "maintenance", from_s=1799)


def merge(*catalogs):
    return main(["merge", *map(str, catalogs[:-1]), f"--output={catalogs[-1]}"])


def read_tables(catalog, tables=TABLES):
    return {
        table: query(
            catalog, f"SELECT COLUMNS(lambda c: c != 'revision') FROM {table} ORDER BY ALL"
        ).to_csv()
        for table in tables
    }


def read_bytes(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def count_rows(catalog, sql):
    return len(query_records(catalog, f"FROM {sql}"))


@pytest.fixture
def sites(tmp_path):
    return tmp_path / "a", tmp_path / "b", tmp_path / "merged"


def test_copy_counts_once_and_its_labels_fits_and_flags_move(sites):
    first, second, merged = sites
    kept = add_pointing(first, 1)
    add_pointing(first, 2)
    annotate(second, add_pointing(second, 1, "mirror", shift_s=0.001)[5], "burst")
    add_pointing(second, 3, "mirror")
    inputs = read_bytes(first) | read_bytes(second)
    assert merge(*sites) == 0
    assert read_bytes(first) | read_bytes(second) == inputs
    assert (
        count_rows(merged, "files WHERE status = 'done'") == count_rows(merged, "injections") == 9
    )
    assert count_rows(merged, "files WHERE duplicate_of LIKE 'C/p1_%'") == 3
    assert (count_rows(merged, "events"), count_rows(merged, "runs")) == (12, 4)
    (event,) = query_records(merged, "FROM events WHERE label = 'burst'")
    assert event["event_id"] == kept[5]["event_id"]
    (fit,) = query_records(merged, "FROM burst_fits")
    assert fit["candidate_id"] == kept[5]["candidate_id"]
    assert count_rows(merged, "flags WHERE collection = 'C' AND file = 'p1_2.sf'") == 1
    before = read_bytes(merged)
    assert merge(*sites) == 0
    assert read_bytes(merged) == before


def test_label_with_no_matching_burst_is_kept_and_reported(sites, capsys):
    add_pointing(sites[0], 1)
    row = add_pointing(sites[1], 1, "mirror", shift_s=1)[0]
    set_label(sites[1], row["candidate_id"], "burst")
    assert merge(*sites) == 0
    assert row["candidate_id"] in capsys.readouterr().err
    assert query_records(sites[2], "FROM labels")[0]["candidate_id"] == row["candidate_id"]


def test_different_data_of_one_name_stay_apart(sites):
    first, second, merged = sites
    annotate(first, add_pointing(first, 1)[0], "noise")
    annotate(second, add_pointing(second, 1, content="edited")[0], "burst")
    assert merge(*sites) == 0
    rows = query_records(merged, "FROM candidates")
    assert len({row["candidate_id"] for row in rows}) == 24
    assert len({row["pointing"] for row in rows}) == 2
    assert len(load_pictures(merged, rows)) == 12
    labelled = "events JOIN flags USING (file) JOIN burst_fits USING (candidate_id) WHERE label"
    assert count_rows(merged, f"{labelled} = 'noise' AND file = 'p1_1.sf'") == 1
    assert count_rows(merged, f"{labelled} = 'burst' AND file LIKE 'p1_1.sf#%'") == 1


@pytest.mark.parametrize("is_stepwise", [False, True])
def test_burst_seen_at_two_sites_is_one_event(sites, is_stepwise):
    first, second, merged = sites
    add_pointing(first, 1, beams=(1, 2))
    add_pointing(second, 1, "mirror", beams=(2, 3, 4))
    assert not is_stepwise or merge(first, merged) == 0
    assert merge(*sites) == 0
    assert count_rows(merged, "candidates JOIN events USING (event_id)") == 16
    assert count_rows(merged, "events") == count_rows(merged, "events WHERE n_beams = 4") == 4


def test_format_1_is_merged_whole_and_once(sites):
    first, second, merged = sites
    inputs = read_bytes(shutil.copytree(FORMAT_1, first))
    shutil.copytree(FORMAT_1, second)
    assert merge(*sites) == 0
    tables = ("candidates", "injections", "labels", "runs")
    assert read_tables(merged, tables) == read_tables(FORMAT_1, tables)
    assert count_rows(merged, "files") == count_rows(first, "files")
    assert read_bytes(first) == inputs


def test_format_1_copy_is_recognised_by_its_header(sites):
    first, second, merged = sites
    add_pointing(second, 1, "mirror")
    name, files, *tables = make_pointing(1)
    header = HEADER | {"start_mjd": 52001.0, "ra_deg": 1.0, "dec_deg": 1.0}
    open_writer(first).commit("old", name, [file | header for file in files], *tables)
    assert merge(*sites) == 0
    assert count_rows(merged, "files WHERE status = 'done'") == 3


def test_incompatible_settings_are_refused_by_name(sites, capsys):
    first, second, merged = sites
    add_pointing(first, 1)
    add_pointing(second, 2, settings={"dm_max": 100.0, "snr_min": 9.0, "subbands": True})
    assert merge(*sites) == 1
    message = capsys.readouterr().err
    assert f"dm_max is 5000.0 in {first}, 100.0 in {second}; snr_min is 7.0 by default" in message
    assert "subbands" not in message and not merged.exists()
    assert merge(first, second, first) == 1
    assert "both an input and --output" in capsys.readouterr().err


def test_merge_killed_between_renames_is_completed_by_repeating_it(sites, tmp_path):
    first, second, merged = sites
    annotate(first, add_pointing(first, 1, beams=(1, 2))[0], "noise")
    add_pointing(first, 2)
    annotate(second, add_pointing(second, 1, "mirror", beams=(2, 3))[0], "burst")
    annotate(second, add_pointing(second, 2, content="edited")[0], "pulsar")
    assert merge(*sites) == 0
    expected = read_tables(merged)
    script = (
        "import os, sys; from reprocess.cli.main import main\n"
        "from reprocess.analysis.merge import catalogs\n"
        "import reprocess.pipeline.execution.session\n"
        "for limit in range(1, 99, 5):\n"
        "    if not (pid := os.fork()):\n"
        "        replace, left = os.replace, iter(range(limit, -1, -1))\n"
        "        os.replace = lambda *a: replace(*a) if next(left) else os.kill(os.getpid(), 9)\n"
        "        os._exit(main(['merge', *sys.argv[1:], f'--output=killed{limit}']))\n"
        "    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -9: break"
    )
    subprocess.run([sys.executable, "-c", script, first, second], cwd=tmp_path, check=True)
    outputs = list(tmp_path.glob("killed*"))
    assert len(outputs) > 3
    for output in outputs:
        assert merge(first, second, output) == 0
        assert read_tables(output) == expected
