import hashlib
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from reprocess.archive import portal as portal_module
from reprocess.archive.settings import ArchiveSettings
from reprocess.archive.sources import resolve_sources
from reprocess.cli.main import main
from reprocess.errors import BadFile, ReprocessError, Unavailable
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate.backends import survey
from reprocess.simulate.noise import simulate

CONTENT = random.Random(1).randbytes(200_000)


def resolve_names(portal, *names, **changes):
    values = {"portal_url": portal.url, "portal_timeout_s": 1.0, "portal_retries": 3} | changes
    return list(resolve_sources(names, ArchiveSettings(**values)))


def add_one_file(portal, **changes):
    portal.add("P268-2001MAYT", {"raw/a.sf": CONTENT})
    (collection,) = resolve_names(portal, "P268-2001MAY", **changes)
    return collection, collection.list_entries()[0]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("P268-2001MAY", ["P268-2001MAYT", "P268-2001MAYT.1005", "P268-2001MAYT_02"]),
        ("p268-2003sep", ["P268-2003SEPT"]),
        ("P268-2001MAYT_02", ["P268-2001MAYT_02"]),
        ("P268-2001MAYT.1005", ["P268-2001MAYT.1005"]),
        ("P26-*", ["P26-2001MAY"]),
        ("*-2001MAY", ["P26-2001MAY", "P269-2001MAY"]),
    ],
)
def test_a_name_selects_exactly_the_parts_of_its_semester(portal, source, expected):
    for name in ["P268-2001MAYT", "P268-2001MAYT_02", "P268-2003SEPT", "P26-2001MAY"]:
        portal.add(name, {})
    portal.add("P269-2001MAY", {})
    portal.add("P268-2001MAYT", {})
    assert [collection.name for collection in resolve_names(portal, source)] == expected


def test_all_reads_every_page_and_lists_no_files(portal):
    for index in range(250):
        portal.add(f"P{index}-2001MAY", {})
    portal.titles[1000] = "On Parkes observations for project planning"
    found = resolve_names(portal, "all")
    assert len(found) == 249
    assert found[0].doi == "10.0000/mock/1001"
    assert (portal.count_requests("/collections"), portal.count_requests("/data")) == (3, 0)
    assert all(headers["User-Agent"].startswith("reprocess/") for _, headers, _ in portal.requests)


@pytest.mark.parametrize("typo", ["P268-2002MAY", "P286-2001MAY", "P268"])
def test_an_unknown_name_gets_near_matches(portal, typo):
    portal.add("P268-2001MAYT", {})
    with pytest.raises(ReprocessError, match=f"{typo} on the portal.*P268-2001MAYT"):
        resolve_names(portal, typo)


@pytest.mark.parametrize(
    "typo", ["dta", "data/P268-2001MAY", "28.fits", "*.sf", "*", "b*", "SIM-DEMO"]
)
def test_a_mistyped_path_sends_no_request(portal, typo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ReprocessError, match="no such file"):
        resolve_names(portal, typo)
    assert not portal.requests


def test_reading_a_header_transfers_a_small_fraction(portal, tmp_path):
    write_psrfits(tmp_path / "a.sf", simulate(survey(30, beam=4), seed=1))
    content = (tmp_path / "a.sf").read_bytes()
    portal.add("P1-2001MAY", {"raw/a.sf": content})
    (collection,) = resolve_names(portal, "P1-2001MAY")
    header = collection.read_header(collection.list_entries()[0])
    assert (header.beam, header.nchan) == (4, 96)
    assert portal.bytes_sent < 0.1 * len(content)
    assert portal.count_requests("a.sf") <= 3


@pytest.mark.parametrize(
    "fault", ["truncate", "stall", "reset", "expire", "no ranges", 429, 500, 503]
)
def test_a_download_recovers_from_a_fault(portal, tmp_path, fault):
    collection, entry = add_one_file(portal)
    portal.faults = ["truncate", fault]
    assert collection.fetch(entry, tmp_path).read_bytes() == CONTENT
    assert not portal.faults


def test_any_sequence_of_faults_gives_the_correct_bytes(portal):
    collection, entry = add_one_file(portal, portal_retries=8)
    rng = random.Random(2)
    with collection.open(entry) as file:
        for _ in range(25):
            portal.faults = rng.sample(["truncate", "reset", "expire", "no ranges", 503], 3)
            start, length = rng.randrange(len(CONTENT)), rng.choice([1, 1000, 300_000])
            file.seek(start)
            assert file.read(length) == CONTENT[start : start + length]


def test_progress_resets_retries_and_no_byte_is_sent_twice(portal, tmp_path):
    collection, entry = add_one_file(portal, portal_retries=1)
    portal.faults, portal.bytes_sent = ["truncate", "expire"] * 4, 0
    assert collection.fetch(entry, tmp_path).read_bytes() == CONTENT
    assert portal.bytes_sent < len(CONTENT) + 2000  # and the listings


def test_a_failed_download_resumes_in_the_next_run(portal, tmp_path):
    collection, entry = add_one_file(portal)
    portal.faults = ["truncate", *[503] * 4]
    with pytest.raises(Unavailable, match="HTTP 503") as caught:
        collection.fetch(entry, tmp_path)
    assert "sig=" not in str(caught.value)
    assert not list(tmp_path.rglob("a.sf"))
    assert collection.fetch(entry, tmp_path).read_bytes() == CONTENT
    assert portal.requests[-1][1]["Range"] == f"bytes={len(CONTENT) // 3}-{len(CONTENT) - 1}"


def test_retry_after_is_honoured(portal, tmp_path):
    collection, entry = add_one_file(portal)
    portal.faults = [{"Retry-After": "1"}]
    collection.fetch(entry, tmp_path)
    assert portal.requests[-1][2] - portal.requests[-2][2] >= 1


def test_a_long_retry_after_applies_to_every_file(portal, tmp_path):
    collection, entry = add_one_file(portal, portal_retries=4)
    portal.faults = [{"Retry-After": formatdate(time.time() + 7200, usegmt=True)}]
    for _ in range(2):
        with pytest.raises(Unavailable, match=r"wait of 2\.0 h"):
            collection.fetch(entry, tmp_path)
    assert portal.count_requests("a.sf") == 1


def test_threads_share_few_connections_and_one_renewal(portal, tmp_path):
    portal.add("P1-2001MAY", {f"{index}.sf": bytes([index]) * 100 for index in range(12)})
    (collection,) = resolve_names(portal, "P1-2001MAY", connections=3)
    entries = collection.list_entries()
    portal.signature += 1
    portal.faults = ["slow"] * 30
    with ThreadPoolExecutor(12) as pool:
        paths = list(pool.map(lambda entry: collection.fetch(entry, tmp_path), entries))
    assert all(path.read_bytes() == bytes([int(path.stem)]) * 100 for path in paths)
    assert portal.peak_active <= 3
    assert portal.count_requests("/data") == 2


def test_links_that_stay_refused_do_not_cause_a_listing_each(portal, tmp_path):
    collection, entry = add_one_file(portal)
    portal.faults = [403] * 100
    for _ in range(5):
        with pytest.raises(Unavailable, match="403"):
            collection.fetch(entry, tmp_path)
    assert portal.count_requests("/data") == 2


def test_a_collection_pickles_without_its_listing(portal, tmp_path):
    portal.add("P1-2001MAY", {f"{index}.sf": b"x" for index in range(500)})
    (collection,) = resolve_names(portal, "P1-2001MAY")
    pickled = pickle.dumps((collection, collection.list_entries()[0]))
    assert len(pickled) < 2000
    portal_module._get_listing.cache_clear()
    portal.signature += 1
    collection, entry = pickle.loads(pickled)
    assert collection.fetch(entry, tmp_path).read_bytes() == b"x"


def test_a_wrong_size_is_detected(portal, tmp_path):
    collection, entry = add_one_file(portal)
    portal.files[1000]["raw/a.sf"] += b"more"
    with pytest.raises(Unavailable, match="says 200000 bytes, but the server has 200004"):
        collection.fetch(entry, tmp_path)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_md5_from_the_log(portal, tmp_path, separator):
    fields = ["1", "a.sf", "3", "4", "5", "6", hashlib.md5(CONTENT).hexdigest()]
    portal.add("P1-2001MAY", {"1000.log": separator.join(fields).encode(), "raw/a.sf": CONTENT})
    (collection,) = resolve_names(portal, "P1-2001MAY")
    entry = collection.list_entries()[1]
    portal.faults = [None, "corrupt", "corrupt", "corrupt"]
    with pytest.raises(BadFile, match="MD5"):
        collection.fetch(entry, tmp_path)
    assert collection.fetch(entry, tmp_path).read_bytes() == CONTENT


def test_a_new_listing_refreshes_checksums(portal, tmp_path):
    """As for later runs in one process: the log comes back from tape, then the file changes."""
    collection, entry = add_one_file(portal)
    collection.fetch(entry, tmp_path / "unchecked")
    for number, content in enumerate([CONTENT, CONTENT[::-1]]):
        line = f"1 a.sf 3 4 5 6 {hashlib.md5(content).hexdigest()}"
        portal.files[1000] = {"1000.log": line.encode(), "raw/a.sf": content}
        entry = collection.list_entries()[1]
        portal.faults = [None, "corrupt"]
        assert collection.fetch(entry, tmp_path / str(number)).read_bytes() == content
        assert not portal.faults


def test_tape_and_embargo(portal, tmp_path):
    portal.on_tape.add("raw/a.sf")
    collection, entry = add_one_file(portal)
    with pytest.raises(Unavailable, match="on tape or under embargo"):
        collection.read_header(entry)
    portal.on_tape.clear()
    assert collection.fetch(collection.list_entries()[0], tmp_path).read_bytes() == CONTENT
    portal.embargoed.add(1000)
    with pytest.raises(Unavailable, match=r"401.*embargo"):
        collection.list_entries()


@pytest.mark.parametrize("status", [403, 404, 409, 503])
def test_a_file_on_tape_is_not_reported_as_an_http_status(portal, status):
    portal.on_tape.add("raw/a.sf")
    portal.tape_status = status
    collection, entry = add_one_file(portal, portal_retries=0)
    with pytest.raises(Unavailable, match="on tape") as caught:
        collection.read_header(entry)
    assert "HTTP" not in str(caught.value)


def test_bad_listings(portal):
    collection, entry = add_one_file(portal)
    portal.listing_faults = [502, "xml"]
    assert collection.list_entries() == [entry]
    portal.listing_faults = ["malformed"]
    with pytest.raises(Unavailable, match="unexpected structure"):
        collection.list_entries()


def test_no_listed_name_escapes_the_directory(portal, tmp_path):
    outside = str(tmp_path / "x.sf")
    names = ["../../x.sf", outside, "a/..", "..\\x.sf", "a\0b", "a/x.sf", ".partial", "y" * 900]
    portal.add("P1-2001MAY", {name: name.encode() for name in names})
    (collection,) = resolve_names(portal, "P1-2001MAY")
    directory = tmp_path / "deep" / "down" / "here"
    paths = {entry.name: collection.fetch(entry, directory) for entry in collection.list_entries()}
    assert all(paths[name].read_bytes() == name.encode() for name in names)
    assert all(directory in path.parents for path in tmp_path.rglob("*") if path.is_file())


def test_the_collections_command(portal, capsys):
    portal.add("P268-2001MAYT", {"a.sf": bytes(1500), "b.sf": bytes(500)})
    portal.add("P268-2002JANT", {})
    portal.embargoed.add(portal.add("P268-2026APRS", {}))
    portal.add("P269-2001MAYT", {})
    assert main(["collections", "P268-*", "--portal-url", portal.url]) == 1
    assert [line.split() for line in capsys.readouterr().out.splitlines()[1:]] == [
        ["P268-2001MAYT", "2", "2.00kB", "10.0000/mock/1000"],
        ["P268-2002JANT", "0", "0.00B", "10.0000/mock/1001"],
        ["P268-2026APRS", "?", "?", "10.0000/mock/1002"],
        ["total", "2", "2.00kB"],
    ]
    assert main(["collections", "*-2001*", "--names", "--portal-url", portal.url]) == 0
    assert capsys.readouterr().out == "P268-2001MAYT\nP269-2001MAYT\n"
