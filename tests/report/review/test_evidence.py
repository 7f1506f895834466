"""What the page shows of an event, and what a blind review withholds."""

import json
import re

import pytest

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.rewrite import update_files
from reprocess.cli.main import main
from reprocess.report.review.queue import compute_key
from tests.report.review.actions import expect, expect_card, expect_progress, label_card


def read_peak_snr(page):
    return float(re.search(r": ([\d.]+)\. ", page.inner_text("#viewer-note"))[1])


def check_viewer_controls(page):
    """With no server, the S/N peaks at the true DM, and falls in bins far wider than the pulse."""
    page.context.set_offline(True)
    peak_snr = read_peak_snr(page)
    assert peak_snr > 10
    for dm in "440", "560":
        page.fill("#dm", dm)
        assert read_peak_snr(page) < peak_snr / 2
    page.click("#reset")
    assert read_peak_snr(page) == peak_snr
    read_image = "document.querySelector('#waterfall canvas').toDataURL()"
    image = page.evaluate(read_image)
    page.select_option("#row-factor", "8")
    assert page.evaluate(read_image) != image
    assert read_peak_snr(page) == peak_snr
    page.select_option("#time-factor", "32")
    assert read_peak_snr(page) < peak_snr


def test_the_evidence_of_a_burst(server, ids, page):
    page.goto(server.url)
    evidence = page.locator(".evidence")
    expect(evidence).to_contain_text("Expected false alarms < 2")  # half the time is background
    expect(evidence).to_contain_text("Dispersion index -2.01 ± 0.04")
    expect(evidence).to_contain_text("Fitted position 01:18:00 −75:15 ± 3.0′")
    expect(evidence).to_contain_text("Possible source J0100-7211 (21.0′ away)")
    captions = page.locator("#beam-figures figcaption")
    expect(captions).to_have_count(3)
    snrs = [float(text.split()[-1]) for text in captions.all_inner_texts()]
    assert snrs[0] < 5 < snrs[2] < snrs[1]  # beams 1, 6 and 13
    expect(page.locator("#viewer-note")).to_contain_text("the raw data")

    page.click("#bursts button")
    expect_card(page, ids[1])
    expect(page.locator("#bursts button")).to_contain_text("S/N 30.0")
    expect(page.locator("#viewer-note")).to_contain_text("the raw data")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    check_viewer_controls(page)


def test_the_viewer_falls_back_on_the_cutout(start_server, catalog, page):
    update_files(catalog, "C", {"6.sf": {"path": str(catalog / "gone.sf")}})
    page.goto(start_server().url)
    expect(page.locator("#beam-note")).to_contain_text("gone.sf is missing")
    expect(page.locator("#viewer-note")).to_contain_text("the stored cut-out")
    check_viewer_controls(page)


def test_blind_review(start_server, catalog, ids, page, capsys):
    server, responses = start_server(blind=1), []
    truth = {item.key: item.candidate.id for item in server.session.queue.items}
    page.on("requestfinished", lambda request: responses.append(request.response()))
    page.goto(server.url)
    shown_keys = []
    for _ in truth:
        is_real = truth[page.locator(".card").get_attribute("data-id")] in ids
        shown_keys.append(label_card(page, "n" if is_real else "b"))
    expect_progress(page, 10, 10)
    assert sorted(shown_keys) == sorted(truth)

    traffic = {response.url: response.text() for response in list(responses)}
    everything = json.dumps(traffic)
    assert not any(name in everything for name in (*truth.values(), "inj-", "bg-", "6.sf"))
    assert {re.search(r"/(\w*)\?", url)[1] for url in traffic} == {"", "card", "sync"}
    cards = [json.loads(text) for url, text in traffic.items() if "/card" in url]
    structures = {
        (
            *card["cutout"],
            len(card["cutout"]["data"]),
            *re.findall(r"<(?:dt>.*?<|svg.*?>)", card["html"]),
        )
        for card in cards
    }
    assert (len(cards), len(structures)) == (10, 1)

    rows = query_records(catalog, "SELECT candidate_id, label FROM label_history")
    assert {tuple(row.values()) for row in rows} == {(name, "noise") for name in ids}
    assert main(["review", f"--catalog={catalog}", "--scores"]) == 0
    score, *mistakes = capsys.readouterr().out.splitlines()
    assert score == "first: 2 of 2 injections recognised, 0 of 2 background events rejected"
    assert [line.strip()[:3] for line in mistakes] == ["bg-", "bg-"]


@pytest.mark.parametrize("prefix", ["inj-", "bg-"])
def test_a_pending_decoy_label_stays_apart_after_a_restart(serve, catalog, prefix):
    with serve(blind=1) as server:
        items = server.session.queue.items
        key = next(compute_key(i.candidate.id) for i in items if i.candidate.id.startswith(prefix))
    with serve() as server:
        action = {"record_id": "1", "key": key, "label": "burst", "labelled_by": "first"}
        request = {"page_id": "1", "actions": [action], "held": [key], "passed": [], "watched": []}
        assert server.session.sync_page(request)["histories"][key][0]["label"] == "burst"
    assert query_records(catalog, "FROM label_history") == []
    with serve(blind=1) as server:
        assert len(server.session.queue.items) == len(items) - 1
