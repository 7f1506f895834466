import re
import shutil
import subprocess

import pandas as pd
import pytest

from reprocess.analysis.rate import measure_rate
from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.filters import Filters
from reprocess.catalog.query.sql import run_query
from reprocess.cli.main import main
from reprocess.report.figures import overview
from reprocess.report.manifest import ASSET_DIRECTORY
from reprocess.report.site import sources
from reprocess.report.site.build import format_filters
from tests.catalog.factories import commit_beams, make_events, make_pointing, open_writer, set_label
from tests.report.observed import COLLECTION, MARKUP
from tests.report.surveys import (
    PERIOD_S,
    TRUNCATED,
    get_event_id,
    read_entries,
    write_calibrated_survey,
    write_random_survey,
    write_report,
)

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.usefixtures("blank_figures")

UNSAFE_NAME = 'Ann\'s  "$HOME" survey'
PHONE = {"width": 375, "height": 667}


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    return write_calibrated_survey(tmp_path_factory.mktemp("calibrated") / UNSAFE_NAME)


@pytest.fixture(scope="module")
def survey_url(survey):
    return write_report(survey, survey / "report").as_uri()


@pytest.fixture(scope="module")
def random_survey(tmp_path_factory):
    return write_random_survey(tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="module")
def random_index(random_survey):
    return write_report(random_survey, random_survey / "report", "--gallery=60")


def get_shown_ids(page):
    return page.locator("#cards a").evaluate_all("links => links.map(link => link.title)")


def get_shown_dms(page):
    texts = page.locator("#cards .measures").all_inner_texts()
    return sorted({float(text.split("DM ")[1]) for text in texts})


def read_table(page, selector):
    script = "rows => rows.slice(1).map(row => [...row.cells].map(cell => cell.innerText.trim()))"
    return page.locator(f"{selector} tr").evaluate_all(script)


def run_pasted(command):
    """Split `command` in a real shell, and run it in this process, which is quicker."""
    script = f"reprocess() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    arguments = subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]
    assert main(arguments) == 0, command


def test_result_leads_and_follows_labels_and_flags(survey, survey_url, page):
    page.goto(survey_url)
    for tile in page.locator(".totals a").all():
        expect(tile).to_be_in_viewport()
    expect(page.locator("#new-count")).to_have_text(
        "3 new sources of which 1 repeats; 1 known source seen"
    )
    expect(page.locator("#counts")).to_contain_text(
        re.compile(r"5 files found 18 events\s+\(19 candidate rows.*\s+16 are selected")
    )
    assert [row[3:5] for row in read_table(page, "#repeater-sources")] == [["3", "2"]]
    singles = [row[0] for row in read_table(page, "#single-sources")]
    assert singles == [get_event_id(survey, 900), get_event_id(survey, 1500)]
    # Three background events in half of the data. The rejected burst is not compared.
    expect(page.locator("#background-total")).to_have_text(
        "4 events of no known source; false events expected: 6"
    )
    rate = measure_rate(survey)
    shown_rate = float(page.inner_text("#rate-total b").replace(",", "").replace(" × 10", "e"))
    assert shown_rate == pytest.approx(rate.rate, rel=0.05)
    expect(page.locator("#rate")).to_contain_text(rate.format_summary()[0])
    expect(page.locator("#exposure-total")).to_contain_text("4.97 beam hours")  # 100 s are flagged


def test_sources_and_bursts_link_both_ways(survey, survey_url, page):
    page.goto(survey_url)
    page.click("#repeater-sources a")
    source_url = page.url
    expect(page.locator("#period")).to_contain_text("None was found: that takes at least 4")
    assert [row[3] for row in read_table(page, "#bursts")] == [
        f"{dm}.0 ± 1.0" for dm in (300, 301, 299)
    ]
    page.click("#bursts a >> nth=2")
    expect(page.locator(".card h2")).to_contain_text(get_event_id(survey, 299))
    expect(page.locator("main")).to_contain_text(TRUNCATED)
    page.click("#source")
    expect(page).to_have_url(source_url)

    page.click("nav >> text=Sources")
    page.click("#known-sources a")
    expect(page.locator("h1")).to_have_text("Known source J0040-4000")
    expect(page.locator("#bursts a")).to_have_count(11)
    period_s = float(page.inner_text("#period").split()[0])
    assert period_s == pytest.approx(PERIOD_S, abs=1e-5)


def test_every_file_with_a_problem_is_named(survey_url, page):
    page.goto(survey_url)
    assert read_table(page, ".problems") == [
        ["failed", "C", "bad.sf", "not a FITS file"],
        ["partly read", "C", "b_1.sf", TRUNCATED],
        ["degraded", "C", "c_2.sf", "noise diode"],
        ["flagged", "C", "d_1.sf", "radar (100 to 200 s)"],
        ["skipped", "C", "fold.sf", "fold-mode data"],
    ]
    assert read_table(page, "#collections") == [["C", "4", "1", "1", "1", "5", "19", "18", "16"]]


def test_long_list_of_problems_is_complete(tmp_path, page):
    files = [{"file": f"{n}.sf", "status": "failed", "message": MARKUP} for n in range(601)]
    open_writer(tmp_path).commit("c", None, files, pd.DataFrame())
    page.goto(write_report(tmp_path, tmp_path / "report").as_uri())
    expect(page.locator("#problem-counts")).to_have_text("Files with problems: 601 failed.")
    page.click("text=see all")
    expect(page.locator(".problems td:nth-child(3)")).to_have_text(sorted(f["file"] for f in files))


def test_moved_report_shows_pictures_and_text(catalog, ids, tmp_path, page):
    set_label(catalog, ids["second"], "noise")
    write_report(catalog, tmp_path / "made here")
    moved = (tmp_path / "made here").rename(tmp_path / "moved #1")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((moved / "index.html").as_uri())

    assert read_table(page, ".problems") == [["failed", COLLECTION, f"2{MARKUP}.sf", MARKUP]]
    expect(page.locator("#completeness")).to_contain_text("3 of 4 injected")
    order = ("frb", "pulsar", "second", "rejected", "undrawn")
    assert get_shown_ids(page) == [ids[name] for name in order]
    expect(page.locator("#cards a").nth(1)).to_contain_text(MARKUP)
    expect(page.locator("#cards a").nth(2)).to_contain_text("not selected, labelled noise")
    page.wait_for_function("[...document.images].filter(i => i.naturalWidth).length == 3 + 2 + 4")

    page.select_option("[name=sort]", "dm")
    by_dm = [ids[name] for name in ("frb", "undrawn", "rejected", "pulsar", "second")]
    assert get_shown_ids(page) == by_dm
    page.check("[name=reverse]")
    assert get_shown_ids(page) == by_dm[::-1]
    page.fill("[name=find]", " DM500")
    assert get_shown_ids(page) == [ids["frb"]]

    page.click("#cards a")
    expect(page.locator(".card image")).to_have_count(4)
    expect(page.locator(".card dl")).to_contain_text(MARKUP)
    expect(page.locator(".beam .snr").filter(has_text=".")).to_have_text(["30.0", "12.0"])
    expect(page.locator(".beam:has(.unsearched)")).to_have_text("2")
    expect(page.locator("#unsearched")).to_have_text(
        "1 beam was not searched, and is drawn dotted: 2."
    )
    page.click("nav >> text=Sources")
    page.click("#known-sources a")
    expect(page.locator("h1")).to_have_text(f"Known source {MARKUP}")
    assert all(url.startswith((moved.as_uri(), "data:")) for url in requests)


def test_gallery_state_survives_navigation(random_index, page):
    page.goto(random_index.as_uri() + "#gallery")
    page.select_option("[name=sort]", "dm")
    page.check("[name=reverse]")
    page.fill("[name=find]", ".sf")
    page.fill("[name=min-snr]", "1")
    page.click("#next")
    expected_ids, url = get_shown_ids(page), page.url

    def check_state():
        expect(page.locator("#range")).to_have_text("49 to 60 of 60 events")
        expect(page.locator("[name=reverse]")).to_be_checked()
        assert (get_shown_ids(page), page.url) == (expected_ids, url)

    page.reload()
    check_state()
    page.click("#cards a")
    page.go_back()
    check_state()
    page.click("#cards a")
    page.click("#source")
    page.click("nav >> text=Gallery")
    check_state()
    expect(page.locator("#cards a").first).to_be_in_viewport()
    page.click("nav >> text=Files")
    page.fill("[name=find]", "no such file")
    page.go_back()  # within the document
    check_state()
    page.goto(f"{random_index.as_uri()}?sort=x&show=constructor&page=-3&other=1")
    expect(page.locator("#range")).to_have_text("1 to 48 of 60 events")


@pytest.mark.parametrize("viewport", [{"width": 1366, "height": 768}, PHONE])
def test_paging_controls_stay_in_view(random_index, page, viewport):
    page.set_viewport_size(viewport)
    page.goto(random_index.as_uri() + "#gallery")
    for index in (0, 24, 47):
        page.locator("#cards a").nth(index).scroll_into_view_if_needed()
        expect(page.locator("#next")).to_be_in_viewport(ratio=1)
    page.click("#next")
    expect(page.locator("#cards a").first).to_be_in_viewport()
    expect(page.locator("#next")).to_be_disabled()


def test_gallery_is_bounded_and_holds_the_extremes(random_survey, random_index, page):
    pages = (random_index.parent / ASSET_DIRECTORY).glob("*.html")
    assert sum('class="card"' in path.read_text() for path in pages) == 60
    page.goto(random_index.as_uri())
    expect(page.locator("#gallery-size")).to_contain_text("60 of 1,200 events")
    for column in ("snr", "dm"):
        sql = f"SELECT arg_max(candidate_id, {column}) AS top FROM events WHERE selected"
        page.select_option("[name=sort]", column)
        assert get_shown_ids(page)[0] == query_records(random_survey, sql)[0]["top"]


def test_limits_keep_the_gallery_linked_to_sources(survey, tmp_path, page, monkeypatch):
    monkeypatch.setattr(sources, "MAX_SOURCES", 0)
    monkeypatch.setattr(sources, "MAX_BURSTS", 1)
    page.goto(write_report(survey, tmp_path, "--min-dm=298", "--max-dm=299.5").as_uri())
    page.click("#cards a")
    page.click("#source")
    expect(page.locator("main")).to_contain_text("These are 2 of 3")
    expect(page.locator("#bursts a")).to_have_text([get_event_id(survey, 299)])


def test_search_by_ranges(survey_url, page):
    for query, expected_dms in {
        "min-dm=300&max-dm=900": [300, 301, 900],
        "min-snr=12&max-snr=30&show=unknown": [300, 301, 900],
        "show=repeats": [30, 299, 300, 301],
        "show=rejected": [30, 60],
        "ra=0.1&dec=-0.5": [60, 299, 300, 301],  # across RA 0
        "ra=23:59:36&dec=−00:30&radius=0.01": [60, 299, 300, 301],
        "ra=13h20m&dec=-40 00 00": [900, 1500],
        "ra=0.1&dec=-0.5&radius=0.19": [],
    }.items():
        page.goto(f"{survey_url}?{query}")
        assert get_shown_dms(page) == expected_dms, query
    expect(page.locator("#range")).to_have_text("No event in the gallery matches")
    for name, text, message in (
        ("dec", "", "A position needs an RA, a Dec and a radius."),
        ("ra", "25:00", "RA must be 0 to 360 degrees"),
        ("min-dm", "1,5", "Minimum DM must be a number, got “1,5”."),
    ):
        page.fill(f"[name={name}]", text)
        expect(page.locator("#input-error")).to_contain_text(message)


def test_filtered_report_names_its_filters_and_shows_the_best_beam(survey, tmp_path, page):
    page.goto(write_report(survey, tmp_path, "--file=c_2.sf", "--max-snr=10").as_uri())
    expect(page.locator(".filters samp")).to_have_text(["--max-snr 10 --file c_2.sf"] * 2)
    expect(page.locator("#range")).to_have_text("1 to 1 of 1 event")
    expect(page.locator("#cards .measures")).to_have_text("S/N 30.0, DM 900.0")


def test_filters_are_formatted_as_options():
    filters = Filters(
        min_dm=0.0, cone=["01:18", "-75", "1"], since="2001-07-24", collection=["a b", "P*"],
        known=False, primary=True, include_simulated=True,
    )  # fmt: skip
    assert format_filters(filters) == (
        "--min-dm 0 --cone 01:18 -75 1 --since 2001-07-24 --collection 'a b' --collection 'P*' "
        "--unknown --primary"
    )


def test_catalogue_commands_work_as_pasted(survey, survey_url, page, capsys):
    page.goto(f"{survey_url}?min-dm=300.5&ra=23:59:36&dec=-0:30")
    commands = page.locator(".command").all_inner_texts()
    page.goto(survey_url.replace("index", f"{ASSET_DIRECTORY}/sources"))
    outputs = {}
    for command in commands + page.locator(".command").all_inner_texts():
        run_pasted(command)
        outputs[" ".join(command.split(" --catalog")[0].split()[1:3])] = capsys.readouterr().out
    assert list(outputs) == ["exposure", "rate", "query --all", "query --sql"]
    assert re.findall(r"\S+-dm\d+", outputs["query --all"]) == [get_event_id(survey, 301)]


def test_plot_commands_work_as_pasted(original, ids, tmp_path, page, monkeypatch):
    shutil.copytree(original, tmp_path / UNSAFE_NAME)
    monkeypatch.chdir(tmp_path)
    page.goto(write_report(UNSAFE_NAME, tmp_path / "report", f"--id={ids['frb']}").as_uri())
    page.click("#cards a")
    command = page.inner_text(".command")
    page.click("#source")
    expect(page.locator("h1")).to_contain_text("New source")
    assert page.inner_text(".command") == command
    monkeypatch.chdir(tmp_path / "report")
    run_pasted(command)
    assert (tmp_path / "report" / f"{ids['frb']}.png").exists()


def test_pages_fit_a_phone(survey_url, page):
    page.set_viewport_size(PHONE)
    page.goto(survey_url)
    images = page.locator("picture img").evaluate_all("images => images.map(i => i.currentSrc)")
    assert len(images) == 3 and all(url.endswith("-narrow.png") for url in images)
    for link in ("#repeater-sources a", "#bursts a", "nav >> text=Sources", "nav >> text=Result"):
        page.click(link)
        page.wait_for_load_state()
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], page.url


def test_uncalibrated_catalogue_shows_no_zeros(random_index, page):
    page.goto(random_index.as_uri())
    expect(page.locator(".totals b")).to_contain_text(["6 beam hours", "No rate", "No background"])
    expect(page.locator("#rate")).to_contain_text("format 1")
    expect(page.locator("#unassessed")).to_contain_text("12 files was not measured")
    expect(page.locator("#exposure, #background img")).to_have_count(0)


def test_only_rejected_events_give_an_upper_limit(tmp_path, page):
    events = make_events(accepted=[False], reject_reason="low_dm")
    commit_beams(open_writer(tmp_path), "a", events, seconds_background=360.0)
    page.goto(write_report(tmp_path, tmp_path / "report").as_uri())
    expect(page.locator("#new-count")).to_have_text("No new source")
    expect(page.locator("#rate-total")).to_contain_text(re.compile(r"<\s[1-9]"))
    expect(page.locator("#background-total")).to_contain_text("false events expected: < 10")
    expect(page.locator("#counts")).to_contain_text("1 file found 1 event (1 candidate row,")
    expect(page.locator("#counts")).to_contain_text("none is selected")


@pytest.mark.parametrize(
    ("status", "expected"),
    [(None, "No file has been searched"), ("failed", "1 failed"), ("done", "found no event")],
)
def test_catalogue_with_no_events(tmp_path, page, status, expected):
    writer = open_writer(tmp_path)
    if status:
        writer.commit("c", None, [{"file": "a.sf", "status": status}], pd.DataFrame())
    assert main(["report", f"--catalog={tmp_path}"]) == 0
    page.goto((tmp_path / "report" / "index.html").as_uri())
    expect(page.locator("#result")).to_contain_text(expected)
    expect(page.locator("#gallery")).to_have_text("Gallery There are no events.")


@pytest.mark.parametrize(
    ("options", "expected"), [([], ["real"]), (["--include-simulated"], ["real", "simulated"])]
)
def test_simulated_files_are_excluded_beside_real_ones(tmp_path, page, options, expected):
    writer = open_writer(tmp_path / "catalog")
    for number, collection in enumerate(["real", "simulated"]):
        name, (file,), rows, injections, _ = make_pointing(number, beams=(1,), per_beam=1)
        file["is_simulated"] = collection == "simulated"
        writer.commit(collection, name, [file], rows.assign(accepted=True), injections)
    index, count = write_report(tmp_path / "catalog", tmp_path / "report", *options), len(expected)
    page.goto(index.as_uri())
    assert sorted(entry["collection"] for entry in read_entries(index)) == expected
    assert [row[0] for row in read_table(page, "#collections")] == expected
    expect(page.locator("#new-count")).to_contain_text(f"{count} new source")
    expect(page.locator("#counts")).to_contain_text(f"found {count} event")
    expect(page.locator("#completeness")).to_contain_text(f"{count} of {count} injected")
    expect(page.locator("#simulated")).to_have_count(int(not options))


def test_pointings_lie_end_to_end_in_time(random_survey, tmp_path):
    def query_catalog(connection):
        assert overview.draw_dm_against_time(connection, tmp_path / "figure.png")
        return connection.execute("SELECT pointing, at_s - time_s FROM timed").fetchall()

    rows = run_query(random_survey, query_catalog)
    starts_s = {(name, round(start_s, 3)) for name, start_s in rows}
    assert starts_s == {("p0", 0), ("p9", 1800), ("p18", 3600), ("p27", 5400)}
