"""One reviewer, whose connection and server can fail."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from reprocess.catalog.query.api import query_records
from tests.catalog.factories import read_labels, set_label
from tests.report.review.actions import expect, expect_card, expect_progress, label_card
from tests.report.review.sample_catalog import MARKUP


@contextmanager
def open_tunnel(server):
    """What `ssh -L` does. Yields its URL, and an event that stalls it while cleared."""
    is_forwarding = threading.Event()
    is_forwarding.set()

    def copy_stream(source, sink):
        with suppress(OSError):
            while (chunk := source.recv(65536)) and is_forwarding.wait():
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    def relay(client, *_):
        with socket.create_connection(server.server_address) as remote:
            threading.Thread(target=copy_stream, args=(client, remote), daemon=True).start()
            copy_stream(remote, client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as tunnel:
        tunnel.daemon_threads = True
        threading.Thread(target=tunnel.serve_forever, args=(0.01,), daemon=True).start()
        try:
            port = tunnel.server_address[1]
            yield server.url.replace(f":{server.port}/", f":{port}/"), is_forwarding
        finally:
            is_forwarding.set()
            tunnel.shutdown()


def test_keys_and_undo(server, catalog, ids, page):
    page.goto(server.url)
    expect(page.locator(".card dl")).to_contain_text(MARKUP)
    assert [label_card(page, key) for key in "bnPinn"] == ids
    expect(page.locator("#card")).to_have_text("Every event in this queue has a label.")
    page.keyboard.press("u")
    expect_card(page, ids[5])
    expect_progress(page, 5)
    labels = ("burst", "noise", "pulsar", "interference", "noise")
    assert read_labels(catalog) == dict(zip(ids, labels, strict=False))

    page.keyboard.press("ArrowLeft")
    expect_card(page, ids[4])
    expect(page.locator("[aria-pressed=true]")).to_have_text("n noise")
    page.click("[data-label=burst]")
    expect_card(page, ids[5])
    expect_progress(page, 5)
    assert read_labels(catalog)[ids[4]] == "burst"
    page.reload()
    expect_card(page, ids[5])
    page.keyboard.press("u")
    expect(page.locator("#history .undone")).to_contain_text("burst by first")
    assert read_labels(catalog)[ids[4]] == "noise"


def test_held_keys_shortcuts_and_double_clicks_label_nothing_unseen(server, catalog, ids, page):
    page.goto(server.url)
    expect_card(page, ids[0])
    page.keyboard.press("Control+b")
    page.keyboard.down("n")
    expect_card(page, ids[1])
    page.keyboard.down("n")  # a repeat
    page.dblclick("[data-label=pulsar]", delay=100)
    expect_progress(page, 2)
    expect_card(page, ids[2])
    assert read_labels(catalog) == {ids[0]: "noise", ids[1]: "pulsar"}


def test_a_failed_write_is_shown_and_retried(server, catalog, ids, page):
    page.goto(server.url)
    expect_card(page, ids[0])
    (catalog / "catalog.json").rename(catalog / "moved")
    page.keyboard.press("b")
    expect(page.locator("#save-error:visible")).to_contain_text("1 not saved yet")
    (catalog / "moved").rename(catalog / "catalog.json")
    expect_progress(page, 1)
    expect(page.locator("#save-error")).to_be_hidden()
    assert read_labels(catalog) == {ids[0]: "burst"}


def test_a_stalled_tunnel_is_shown_and_loses_nothing(server, catalog, ids, page):
    with open_tunnel(server) as (url, is_forwarding):
        with page.expect_response("**/beams?*"):  # by now the next cards are prefetched
            page.goto(url)
        is_forwarding.clear()
        label_card(page, "b")
        page.keyboard.press("n")
        page.mouse.wheel(0, 2000)
        warning = page.locator("#save-error")
        expect(warning).to_contain_text("2 not saved yet, but kept in this browser")
        assert page.evaluate("scrollY") > 0
        expect(warning).to_be_in_viewport()
        expect(page.locator("#progress")).to_have_text("0 of 6 labelled")
        assert read_labels(catalog) == {}
        is_forwarding.set()  # the requests that timed out now arrive too
        expect_progress(page, 2)
    history = query_records(
        catalog, "SELECT candidate_id, label FROM label_history ORDER BY sequence"
    )
    assert [tuple(row.values()) for row in history] == [(ids[0], "burst"), (ids[1], "noise")]


def test_unsaved_labels_survive_a_reload_and_a_restart(serve, catalog, ids, page):
    page.on("dialog", lambda dialog: dialog.accept())  # the warning on leaving the page
    with serve(port=None) as server:
        page.goto(server.url)
        expect_card(page, ids[0])
        page.route("**/sync?*", lambda route: route.abort())
        page.keyboard.press("b")
        page.reload()
        expect(page.locator("#save-error")).to_contain_text("1 not saved yet")
        server.token = "stopped"  # open connections outlive a server in a thread
    with serve(port=None, max_dm=200) as restarted:  # whose queue lacks that event
        page.unroute("**/sync?*")
        expect(page.locator("#save-error")).to_contain_text("open the new address")
        assert read_labels(catalog) == {}
        expect(page.locator("#save-error")).to_be_visible()
        page.route("**/*", lambda route: route.fulfill(response=route.fetch()))  # new connections
        page.goto(restarted.url)
        expect_card(page, ids[2])
        assert read_labels(catalog) == {ids[0]: "burst"}
        page.unroute_all(behavior="ignoreErrors")


def test_progress_counts_earlier_labels_and_the_end_names_its_cause(
    start_server, catalog, ids, page
):
    set_label(catalog, ids[0], "burst")
    page.goto(start_server(limit=2).url)
    expect_progress(page, 1, 3)
    assert [label_card(page, key) for key in ("ArrowRight", "n")] == ids[1:3]
    expect(page.locator("#card")).to_contain_text(
        "You skipped 1 without a label. More events match"
    )
    page.click("#revisit")
    expect_card(page, ids[1])


def test_a_filter_on_another_beam_shows_the_best_beam(start_server, ids, page):
    page.goto(start_server(file=["13.sf"]).url)
    expect_card(page, ids[0])
    expect_progress(page, 0, 1)
