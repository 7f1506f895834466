import json
import os
import random
import tempfile
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.provenance import bind_settings
from reprocess.catalog.storage.records import labels
from reprocess.catalog.storage.records.labels import (
    InvalidLabelError,
    LabelRecord,
    LabelStore,
    check_labels_writable,
    compute_statuses,
)
from reprocess.errors import ReprocessError
from tests.catalog.factories import SETTINGS, make_pointing, open_writer, read_labels, set_label


@pytest.fixture
def store(tmp_path):
    return LabelStore(bind_settings(tmp_path, SETTINGS))


def read_statuses(store):
    return compute_statuses(store.read_records().values())


def test_the_order_of_labels_does_not_depend_on_clocks(store, tmp_path, monkeypatch):
    rng = random.Random(0)

    class RandomClock(datetime):
        @classmethod
        def now(cls, _):
            return datetime(rng.randint(2000, 2050), 1, 1)

    monkeypatch.setattr(labels, "datetime", RandomClock)
    for index in range(20):
        monkeypatch.setattr(labels, "_WRITER_ID", str(rng.randrange(3)))
        label, earlier_ids = rng.choice(labels.LABEL_NAMES), list(map(str, range(index)))
        store.append_record(LabelRecord(str(index), "x", label, "a", replaces=earlier_ids))
        assert read_labels(tmp_path) == {"x": label}
        assert list(store.read_records()) == [*earlier_ids, str(index)]


def test_undo_affects_only_the_record_of_its_author(store):
    store.append_record(LabelRecord("1", "x", "burst", "a"))
    store.append_record(LabelRecord("2", "x", "noise", "b", replaces=["1"]))
    store.append_record(LabelRecord("3", "x", "pulsar", "c", replaces=["1", "2"]))
    with pytest.raises(InvalidLabelError, match="b has no record 3"):
        store.append_record(LabelRecord("4", "x", None, "b", undoes="3"))
    store.append_record(LabelRecord("4", "x", None, "b", undoes="2"))
    assert read_statuses(store) == {"1": "overruled", "2": "undone", "3": "current", "4": "undo"}
    store.append_record(LabelRecord("5", "x", None, "c", undoes="3"))
    assert read_statuses(store)["1"] == "current"


def test_a_late_retry_does_not_restore_an_undone_label(store, tmp_path):
    record = LabelRecord("1", "x", "burst", "a")
    store.append_record(record)
    store.append_record(LabelRecord("2", "x", None, "a", undoes="1"))
    expected = store.read_records()
    LabelStore(tmp_path).append_record(record)
    assert store.read_records() == expected
    assert read_labels(tmp_path) == {}


def test_format_1_labels_keep_their_history(store, tmp_path):
    history = [("x", "noise"), ("y", "burst"), ("x", "pulsar"), ("y", None)]
    (tmp_path / "labels").mkdir()
    for day, (name, label) in enumerate(history, 1):
        record = {"format_version": 1, "candidate_id": name, "label": label}
        record["labelled_at"] = f"2099-01-0{day} 00:00:00.000000"
        (tmp_path / "labels" / f"{9 - day}.jsonl").write_text(json.dumps(record))
    assert list(read_statuses(store).values()) == ["revised", "revised", "current", "withdrawal"]
    set_label(tmp_path, "x", "burst")
    assert read_labels(tmp_path) == {"x": "burst"}
    stored = [(record.candidate_id, record.label) for record in store.read_records().values()]
    assert stored == [*history, ("x", "burst")]


def test_a_label_follows_its_event_when_a_brighter_beam_is_searched(tmp_path):
    writer = open_writer(tmp_path)
    name, files, rows, *_ = make_pointing(0, beams=(1, 2), per_beam=1)
    writer.commit("C", name, files[:1], rows[:1])
    (before,) = query_records(tmp_path, "FROM events")
    set_label(tmp_path, before["candidate_id"], "burst")
    writer.commit("C", name, files, rows.assign(event=0, is_primary=[False, True]))
    (after,) = query_records(tmp_path, "FROM events")
    assert after["event_id"] != before["event_id"]
    assert after["label"] == "burst"
    set_label(tmp_path, after["candidate_id"], "noise")
    assert read_labels(tmp_path) == {after["candidate_id"]: "noise"}


@contextmanager
def switch_account(uid, umask):
    previous_umask = os.umask(umask)
    os.setegid(60_000)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.umask(previous_umask)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch accounts")
@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_two_accounts_read_and_replace_each_others_labels(umask, monkeypatch):
    with tempfile.TemporaryDirectory() as directory:  # the parents of tmp_path are private
        root = bind_settings(Path(directory), SETTINGS)
        os.chown(root, 0, 60_000)
        root.chmod(0o770)
        for uid, label in (60_001, "burst"), (60_002, "noise"):
            monkeypatch.setattr(labels, "_WRITER_ID", str(uid))
            with switch_account(uid, umask):
                store = LabelStore(root)
                replaces = list(store.read_records())
                store.append_record(LabelRecord(label, "x", label, str(uid), replaces=replaces))
        with switch_account(60_001, umask):
            assert read_statuses(store) == {"burst": "overruled", "noise": "current"}
            check_labels_writable(root)
        assert not any(path.stat().st_mode & 0o007 for path in root.glob("labels/**"))
        (root / "labels").chmod(0o750)
        with switch_account(60_002, umask), pytest.raises(ReprocessError, match="chmod g"):
            check_labels_writable(root)


def test_a_concurrent_label_is_kept_as_a_disagreement(tmp_path):
    name, files, rows, *_ = make_pointing(0, beams=(1, 2), per_beam=1)
    open_writer(tmp_path).commit("C", name, files, rows.assign(event=0, is_primary=[True, False]))
    first, second = (row["candidate_id"] for row in query_records(tmp_path, "FROM candidates"))
    store = LabelStore(tmp_path)

    def query_label():
        sql = "SELECT label, labelled_by, is_disputed FROM labels SEMI JOIN events USING (label)"
        (row,) = query_records(tmp_path, sql)
        return tuple(row.values())

    store.append_record(LabelRecord("1", second, "burst", "a"))
    store.append_record(LabelRecord("2", first, "noise", "b"))
    assert query_label() == ("burst", "a", True)
    set_label(tmp_path, first, "noise", labelled_by="b")
    assert query_label() == ("noise", "b", True)
    set_label(tmp_path, first, "noise", labelled_by="a")
    assert query_label() == ("noise", "a", False)
    history = query_records(tmp_path, "FROM label_history ORDER BY sequence")
    assert [row["status"] for row in history] == ["revised", "revised", "overruled", "current"]
    assert len({row["event_id"] for row in history}) == 1


def test_the_later_of_two_format_1_labels_of_an_event_applies(tmp_path):
    name, files, rows, *_ = make_pointing(0, beams=(1, 2), per_beam=1)
    open_writer(tmp_path).commit("C", name, files, rows.assign(event=0, is_primary=[True, False]))
    (tmp_path / "labels").mkdir()
    stored = query_records(tmp_path, "FROM candidates ORDER BY beam")
    for row, label in zip(stored, ["burst", "noise"], strict=True):
        record = {"format_version": 1, "candidate_id": row["candidate_id"], "label": label}
        record["labelled_at"] = f"2020-01-0{row['beam']} 00:00:00.000000"
        (tmp_path / "labels" / f"{label}.jsonl").write_text(json.dumps(record))
    sql = "SELECT label, is_disputed FROM labels SEMI JOIN events USING (label)"
    assert query_records(tmp_path, sql) == [{"label": "noise", "is_disputed": True}]


def test_a_comment_that_is_not_unicode_is_refused(store):
    with pytest.raises(InvalidLabelError, match="valid Unicode"):
        store.append_record(LabelRecord("1", "x", "burst", "a", "\ud800"))
    assert store.read_records() == {}
