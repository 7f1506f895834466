import pytest

from reprocess.cli.main import main
from tests.catalog.factories import make_pointing, open_writer


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Two collections, with one pointing committed twice. Tests only read it."""
    path = tmp_path_factory.mktemp("catalog") / "it's [a] *cat=alogue"
    writer = open_writer(path)
    for number in range(3):
        writer.commit("P268-2001MAY", *make_pointing(number, seed=1))
        writer.commit("P050/ü", *make_pointing(number + 35))
    writer.commit("P268-2001MAY", *make_pointing(1, beams=(2, 3, 4)))
    failed = {"file": "bad.sf", "status": "failed", "message": "no SUBINT table \x1b[2J"}
    writer.commit(
        "P050/ü",
        None,
        [failed, {"file": "log.txt", "path": "/\udcff/log.txt", "status": "skipped"}],
    )
    return path


@pytest.fixture
def command(capsys):
    """Run `reprocess ...`, and return its status, its output and its messages."""

    def run(*args):
        status = main([str(arg) for arg in args])
        return status, *capsys.readouterr()

    return run
