"""Two reviewers, each with a browser context."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprocess.catalog.query.api import query_records
from reprocess.cli.main import main
from reprocess.report.review.claims import CLAIM_TIMEOUT_S, ClaimDirectory
from tests.catalog.factories import read_labels
from tests.report.review.actions import expect, expect_card, expect_progress, label_card
from tests.report.review.sample_catalog import MARKUP


@pytest.mark.parametrize("server_count", [1, 2])
def test_reviewers_get_different_events(start_server, catalog, ids, page, other_page, server_count):
    servers = [start_server() for _ in range(server_count)]
    page.goto(servers[0].url)
    expect_card(page, ids[0])
    other_page.goto(servers[-1].url)
    other_page.fill("#name", "second")
    other_page.keyboard.press("Enter")
    expected = {
        label_card(tab, "n"): name for tab, name in [(page, "first"), (other_page, "second")] * 2
    }
    assert len(expected) == 4
    for tab in page, other_page:
        expect_progress(tab, 4)
    expect(page.locator("#recent")).to_contain_text("second: noise")
    rows = query_records(catalog, "FROM labels")
    assert {row["candidate_id"]: row["labelled_by"] for row in rows} == expected


def test_an_event_is_released_when_its_page_closes(start_server, ids, page, other_page):
    server = start_server(id=[ids[0]])
    other_page.goto(server.url)
    expect_card(other_page, ids[0])
    page.goto(server.url)
    expect(page.locator("#card")).to_contain_text("Other open pages hold 1")
    other_page.goto("about:blank")
    expect_card(page, ids[0])


def test_replacing_is_deliberate_and_undo_spares_a_colleague(
    start_server, catalog, ids, page, other_page, capsys
):
    page.goto(start_server(MARKUP).url)
    other_server = start_server("second")
    expect_card(page, ids[0])
    other_page.goto(other_server.url)
    page.keyboard.press("c")
    page.keyboard.type("bin " + MARKUP + "\n")  # letters in a comment are not label keys
    label_card(page, "b")
    other_page.click("#recent button")
    expect(other_page.locator("#history")).to_contain_text(f"burst by {MARKUP} (current")
    expect(other_page.locator("#history")).to_contain_text(f"“bin {MARKUP}”")
    expect_card(other_page, ids[0])

    other_page.keyboard.press("i")
    expect(other_page.locator("dialog:visible")).to_contain_text(f"burst by {MARKUP}")
    other_page.keyboard.press("Escape")
    expect(other_page.locator("dialog")).to_be_hidden()
    other_page.dblclick("[data-label=noise]")
    other_page.click("text=Replace (Enter)")
    expect(page.locator("#recent")).to_contain_text("second: noise (disputed)")
    assert main(["review", f"--catalog={catalog}", "--disagreements"]) == 0
    _, overruled, current = capsys.readouterr().out.splitlines()
    assert overruled.split()[:2] == [ids[0], "burst"]
    assert current.split()[:4] == [ids[0], "noise", "second", "current"]

    page.keyboard.press("u")
    expect(page.locator("#history .undone")).to_contain_text("burst")
    assert read_labels(catalog) == {ids[0]: "noise"}
    assert len(query_records(catalog, "FROM label_history")) == 3


def test_a_late_label_does_not_replace_one_that_it_never_saw(
    server, catalog, ids, page, other_page
):
    page.goto(server.url)
    expect_card(page, ids[0])
    page.route("**/sync?*", lambda route: route.abort())
    expect(page.locator("#save-error")).to_be_visible()
    page.keyboard.press("n")
    server.session.close()  # as when its claims time out
    other_page.goto(server.url)
    assert label_card(other_page, "b") == ids[0]
    expect_progress(other_page, 1)
    page.unroute("**/sync?*")
    expect(page.locator("#recent")).to_contain_text("disputed")
    (row,) = query_records(catalog, "FROM labels")
    assert (row["label"], row["is_disputed"]) == ("burst", True)


def test_concurrent_claims_never_overlap_and_time_out(tmp_path):
    keys = list(map(str, range(100)))

    def claim_keys(page_id):
        return ClaimDirectory(tmp_path).claim_keys(page_id, keys, [])

    with ThreadPoolExecutor(6) as pool:
        claimed = [key for claim in pool.map(claim_keys, "abcdef") for key in claim]
    assert len(claimed) == len(set(claimed))
    claim_keys("a")
    assert "0" not in claim_keys("late")
    for file in tmp_path.glob("labels/.claims/*"):
        os.utime(file, (time.time() - CLAIM_TIMEOUT_S - 1,) * 2)
    assert claim_keys("later") == keys[:10]
