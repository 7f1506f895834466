"""The command and its HTTP interface, with no browser."""

import signal
import subprocess
import sys

import httpx
import pytest

from reprocess.catalog.query.filters import Filters
from reprocess.cli.main import main
from reprocess.report.review.queue import compute_key, load_review_queue
from tests.catalog.factories import make_pointing, open_writer, read_labels, set_label


def build_request(*actions, page_id="1"):
    return {"page_id": page_id, "actions": actions, "held": [], "passed": [], "watched": []}


@pytest.fixture
def client(server):
    url = f"http://127.0.0.1:{server.port}"
    with httpx.Client(base_url=url, params={"token": server.token}, trust_env=False) as client:
        yield client


def test_every_request_needs_the_token(server, client, catalog, ids):
    assert server.socket.getsockname()[0] == "127.0.0.1"
    key = compute_key(ids[0])
    body = build_request({"record_id": "1", "key": key, "label": "burst"})
    for token in ("", "é", server.token[:-1]):
        params = {"token": token, "key": key}
        for path in ("/", "/card", "/beams", "/source"):
            assert client.get(path, params=params).status_code == 403
        assert client.post("/sync", params=params, json=body).status_code == 403
    assert read_labels(catalog) == {}


def test_an_invalid_action_is_rejected_and_blocks_no_other(client, catalog, ids):
    valid = {"record_id": "1", "key": compute_key(ids[0]), "label": "burst", "labelled_by": "a"}
    faults = [{"key": "'"}, {"label": "maybe"}, {"comment": 7}, {"undoes": "1", "labelled_by": "b"}]
    actions = [valid | {"record_id": "2"} | fault for fault in faults]
    reply = client.post("/sync", json=build_request(actions[0], valid, *actions[1:]))
    assert len(reply.json()["rejected"]) == len(faults)
    assert read_labels(catalog) == {ids[0]: "burst"}
    for body in ([], {}, build_request(page_id="../x")):
        assert client.post("/sync", json=body).status_code == 400


def test_the_queue_has_each_event_once_and_leaves_out_the_labelled(catalog, ids):
    def load_ids(limit=100, labelled=False, **filters):
        queue = load_review_queue(catalog, Filters(**filters), limit, labelled)
        return [item.candidate.id for item in queue.items]

    assert load_ids() == ids
    assert load_ids(limit=2) == ids[:2]
    assert load_ids(max_snr=16) == [ids[0], ids[5]]  # the first through its fainter beam
    set_label(catalog, ids[0], "burst")
    assert load_ids(max_snr=16) == [ids[5]]
    assert load_ids(labelled=True) == ids


def test_a_blind_queue_leaves_out_events_that_a_cutout_cannot_judge(catalog):
    name, files, rows, _, pictures = make_pointing(0, beams=(1,), per_beam=4)
    rows = rows.assign(accepted=False, reject_reason=["multibeam", *["classifier"] * 3])
    open_writer(catalog, {"weights": "abc"}).commit("D", name, files, rows, None, pictures)
    items = load_review_queue(catalog, Filters(include_simulated=True), 100, decoy_ratio=1).items
    offered = [item.candidate.row for item in items if item.candidate.row["collection"] == "D"]
    assert [row["snr"] for row in offered] == [rows["snr"][2]]  # rows 1 and 3 have no pictures


def test_a_card_says_when_a_label_overrides_the_pipeline(start_server, catalog, ids):
    set_label(catalog, ids[5], "burst")
    html = start_server(labelled=True).render_card(compute_key(ids[5]))["html"]
    assert 'class="good">rejected: probability under 0.5, but selected by its label, burst' in html


@pytest.mark.usefixtures("ctrl_c")
def test_the_command_prints_its_address_and_the_scores(catalog):
    command = [sys.executable, "-m", "reprocess", "review", f"--catalog={catalog}", "--blind"]
    with subprocess.Popen([*command, "--user=zoë"], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert '"user": "zo\\u00eb"' in httpx.get(url, trust_env=False, timeout=60).text
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
            assert process.stdout.read() == "No decoy has been labelled.\n"
        finally:
            process.kill()


def test_messages(server, catalog, ids, tmp_path, capsys):
    open_writer(tmp_path / "empty")
    set_label(catalog, ids[0], "burst")
    for options, status, message in (
        (f"--port={server.port}", 1, "choose another with --port"),
        ("--port=70000", 1, "between 0 and 65535"),
        ("--min-snr=1000", 0, "no candidate matches the filters"),
        ("--file=13.sf", 0, "every matching event has a label (1)"),
        (f"--catalog={tmp_path / 'empty'}", 0, "the catalogue has no candidates"),
        ("--blind --max-dm=60", 1, "no unlabelled injection or background event"),
        ("--disagreements", 0, "No reviewers disagree"),
    ):
        assert main(["review", f"--catalog={catalog}", *options.split()]) == status
        assert message in capsys.readouterr().err
