import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from reprocess.archive.settings import ArchiveSettings
from reprocess.archive.sources import resolve_sources
from reprocess.errors import BadFile, ReprocessError, Unavailable

FILES = {
    "P1-2001MAY/raw/a b.sf": bytes(range(256)) * 40,
    "P1-2001MAY/b.sf": b"b",
    "P1-2001MAY/.hidden": b"h",
    "P1-2001MAY2/b.sf": b"another b",
    "P2-2001MAY/x.zarr/zarr.json": b"{}",
    "P2-2001MAY/x.zarr/data/zarr.json": b"{}",
}


@pytest.fixture
def s3(monkeypatch, tmp_path):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    environment = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    endpoint = {"endpoint_url": environment["AWS_ENDPOINT_URL"]}
    monkeypatch.setitem(fsspec.config.conf, "s3", endpoint)
    files = fsspec.filesystem("s3")
    files.mkdirs("mirror", exist_ok=True)
    files.pipe({f"mirror/parkes/{name}": content for name, content in FILES.items()})
    yield "s3://mirror/parkes"
    server.stop()


@pytest.fixture
def http_server(tmp_path):
    pytest.importorskip("aiohttp")
    for name, content in FILES.items():
        (tmp_path / "www" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "www" / name).write_bytes(content)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/www"
        server.shutdown()


@pytest.mark.parametrize("kind", ["s3", "http_server"])
def test_a_mirror_behind_a_url(kind, request, tmp_path):
    settings = ArchiveSettings(archive=request.getfixturevalue(kind))
    first, second, stores = resolve_sources(["all"], settings)
    assert [first.name, second.name] == ["P1-2001MAY", "P1-2001MAY2"]
    assert [entry.name for entry in first.list_entries()] == ["b.sf", "raw/a b.sf"]
    for collection in (first, second):
        for entry in collection.list_entries():
            content = FILES[f"{collection.name}/{entry.name}"]
            assert collection.fetch(entry, tmp_path / "got").read_bytes() == content
    with first.open(first.list_entries()[1]) as file:
        file.seek(258)
        assert file.read(3) == bytes([2, 3, 4])
    with pytest.raises(BadFile, match="local disk"):
        stores.read_header(*stores.list_entries())
    with pytest.raises(ReprocessError, match="Near matches: P1-2001MAY"):
        resolve_sources(["P1-2001MAI"], settings)
    with pytest.raises(Unavailable, match="has no"):
        resolve_sources(["all"], ArchiveSettings(archive=settings.archive + "/nothing"))


def test_a_changed_object_is_detected(s3, tmp_path):
    (collection,) = resolve_sources(["P1-2001MAY2"], ArchiveSettings(archive=s3))
    (before,) = collection.list_entries()
    fsspec.filesystem("s3").pipe(before.address, b"Another b")
    assert collection.list_entries()[0].stamp != before.stamp
    fsspec.filesystem("s3").pipe(before.address, b"a longer b")
    with pytest.raises(Unavailable, match="no longer has the 9 bytes"):
        collection.fetch(before, tmp_path)


def test_a_password_stays_out_of_names_and_messages(http_server):
    settings = ArchiveSettings(archive=http_server.replace("://", "://me:secret@"))
    assert all(
        "secret" not in collection.location for collection in resolve_sources(["all"], settings)
    )
    with pytest.raises(ReprocessError) as caught:
        resolve_sources(["nothing"], settings)
    assert "secret" not in str(caught.value)


def test_an_unknown_protocol():
    with pytest.raises(Unavailable, match="Protocol not known"):
        resolve_sources(["all"], ArchiveSettings(archive="nonesuch://bucket"))
