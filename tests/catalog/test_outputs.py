"""No command overwrites what it did not write, and users' SQL writes no file."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

import reprocess
from reprocess.core.header import Header
from reprocess.errors import ReprocessError
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.formats.sigproc import write_sigproc
from tests.catalog.factories import make_pointing, open_writer

SHIPPED_MODEL = Path(reprocess.__file__).parent / "inference/weights/sweep.npz"
FILE_COMMANDS = {
    "query": "query --catalog catalog --format csv --output",
    "plot": "plot {candidate_id} --catalog catalog --output",
    "train": "train --output",
    "evaluate": "evaluate --output",
    "inject": "inject raw.fil --random 1",
}
DIRECTORY_COMMANDS = {
    "report": "report --catalog catalog --output",
    "convert": "convert raw.fil --output",
    "simulate": "simulate",
}
PROTECTED_FILES = {
    "raw.fil": "raw data",
    "raw.fits": "raw data",
    "raw-as.png": "raw data",
    "raw.fil.gz": "raw data",
    "symlink.png": "raw data",
    "read-only.png": "read-only",
    "model.npz": "model",
    "catalog/catalog.json": "storage",
}
PROTECTED_LOCATIONS = {
    "catalog/parts/new.png": "storage",
    "other/runs/new.png": "storage",
    "symlink-to-runs/new.png": "storage",
    "store.zarr/samples/new.png": "Zarr store",
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    for name in ("catalog", "other"):
        open_writer(directory / name).commit("A", *make_pointing(0))
    header = Header(1500 - 3.0 * np.arange(8), 3.0, 1e-3, 64, 8, start_day=52000)
    samples = np.random.default_rng(0).integers(0, 255, (64, 8), np.uint8)
    write_sigproc(directory / "raw.fil", InMemoryObservation(header, samples))
    write_psrfits(directory / "raw.fits", InMemoryObservation(header, samples))
    shutil.copy(directory / "raw.fits", directory / "raw-as.png")
    (directory / "raw.fil.gz").write_bytes(gzip.compress((directory / "raw.fil").read_bytes()))
    (directory / "symlink.png").symlink_to("raw.fil")
    (directory / "symlink-to-runs").symlink_to("other/runs")
    (directory / "read-only.png").touch(0o444)
    (directory / "store.zarr/samples").mkdir(parents=True)
    (directory / "store.zarr/zarr.json").write_text("{}")
    shutil.copy(SHIPPED_MODEL, directory / "model.npz")
    return directory


@pytest.fixture(autouse=True)
def _enter_copy(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work", symlinks=True))


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("name", [*FILE_COMMANDS, *DIRECTORY_COMMANDS])
def test_every_command_refuses_every_protected_path(command, name):
    candidate_id = reprocess.query("catalog", "FROM candidates")["candidate_id"][0]
    arguments = (FILE_COMMANDS | DIRECTORY_COMMANDS)[name].format(candidate_id=candidate_id)
    before = read_tree()
    for path, reason in (PROTECTED_FILES | PROTECTED_LOCATIONS).items():
        status, _, err = command(*arguments.split(), path)
        assert status == 1 and f"cannot write to {path}" in err
        is_specific = path in PROTECTED_LOCATIONS or name in ("query", "plot", "train", "evaluate")
        assert reason in err or not is_specific
    assert read_tree() == before


def test_no_directory_output_is_a_zarr_store(command):
    for name in ("report", "simulate"):
        assert "Zarr store" in command(*DIRECTORY_COMMANDS[name].split(), "store.zarr")[2]


def test_a_command_does_not_overwrite_its_input(command):
    Path("mine.sql").write_text("FROM files")
    Path("targets.csv").write_text("dm\n300\n")
    for options in (
        ["--saved", "mine.sql", "--output", Path("mine.sql").absolute()],
        ["--sql", "FROM read_csv('targets.csv')", "--output", "targets.csv"],
    ):
        status, _, err = command("query", "--catalog", "catalog", "--format", "csv", *options)
        assert status == 1 and "input of this command" in err
    assert "input of this command" in command("evaluate", "@mine.sql", "--output", "mine.sql")[2]


def test_storage_that_is_a_symlink_to_another_disk_is_protected(command):
    Path("catalog/runs").symlink_to(Path("catalog/runs").rename("disk").absolute())
    assert "storage" in command("query", "--catalog", "catalog", "--output", "disk/new.csv")[2]


@pytest.mark.parametrize("suffix", ["csv", "fits", "parquet", "vot"])
def test_an_export_is_replaced_even_in_the_catalogue_directory(command, suffix):
    path, sizes = Path(f"catalog/list.{suffix}"), []
    for limit in (12, 1):
        options = ["--all", "--limit", limit, "--output", path]
        assert command("query", "--catalog", "catalog", *options) == (0, "", "")
        sizes.append(path.stat().st_size)
    assert sizes[1] < sizes[0]


@pytest.mark.parametrize(
    "sql",
    [
        "COPY (FROM files) TO 'raw.fil'",
        "SELECT 1; /* save */ copy files TO 'raw.fil'; SELECT 1",
        "WITH saved AS (COPY files TO 'raw.fil') SELECT 1",
        "EXPLAIN ANALYZE COPY files TO 'raw.fil'",
        "EXPORT DATABASE 'exported'",
        "ATTACH 'new.db'; CREATE TABLE new.files AS FROM files",
        "SET profiling_output = 'profile.json'; SELECT 1",
        "FROM enable_logging(storage = 'file', storage_path = 'logs')",
        "FROM query('SELECT 1')",
    ],
)
def test_sql_that_could_write_is_refused(command, sql):
    Path("mine.sql").write_text(sql)
    before = read_tree()
    for options in (["--sql", sql], ["--saved", "mine.sql"]):
        status, _, err = command("query", "--catalog", "catalog", *options)
        assert status == 1 and "may only read" in err
    with pytest.raises(ReprocessError, match="may only read"):
        reprocess.query("catalog", sql)
    assert read_tree() == before


@pytest.mark.parametrize(
    "sql",
    [
        "-- a copy of σ\nSELECT 'σ copy' AS \"copy\" /* copy */",
        "(SELECT 1) UNION (SELECT 1);",
        "CREATE TEMP TABLE best AS FROM candidates LIMIT 1; FROM best",
        "PIVOT (SELECT beam FROM files) ON beam USING count(*)",
        "FROM range(1)",
    ],
)
def test_sql_that_only_reads_is_run(sql):
    assert len(reprocess.query("catalog", sql)) == 1
