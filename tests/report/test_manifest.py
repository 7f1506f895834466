import re
import shutil
from pathlib import Path

import pytest

from reprocess.cli.main import main
from reprocess.report.manifest import ASSET_DIRECTORY, MANIFEST
from tests.report.surveys import read_entries, write_report

pytestmark = pytest.mark.usefixtures("blank_figures")


def list_candidate_pages(output, ids):
    return [
        name for name, stem in ids.items() if (output / ASSET_DIRECTORY / f"{stem}.html").exists()
    ]


def test_new_report_replaces_the_old_and_nothing_else(original, ids, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_report(original, tmp_path)
    index = write_report(original, tmp_path, "--min-dm=400")
    assert [entry["candidate_id"] for entry in read_entries(index)] == [ids["frb"]]
    assert list_candidate_pages(tmp_path, ids) == ["frb"]
    assert {path.name for path in tmp_path.iterdir()} == {
        "notes.txt",
        "index.html",
        ASSET_DIRECTORY,
    }


def read_tree(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def first_report(original, tmp_path_factory):
    return write_report(original, tmp_path_factory.mktemp("report")).parent


@pytest.mark.parametrize("has_manifest", [True, False], ids=["format 2", "format 1"])
def test_users_files_among_the_assets_are_kept(original, ids, first_report, tmp_path, has_manifest):
    output = shutil.copytree(first_report, tmp_path / "report")
    assets = output / ASSET_DIRECTORY
    if not has_manifest:
        for path in assets.iterdir():
            if re.search(r"^(manifest|source|files)|-narrow", path.name):  # not in format 1
                path.unlink()
    (assets / "drafts").mkdir()
    # The last one is a figure that was saved over a thumbnail.
    kept = {
        assets / name: b"mine" for name in ("notes.html", "drafts/a.png", ids["second"] + ".png")
    }
    for path, content in kept.items():
        path.write_bytes(content)
    write_report(original, output, "--min-dm=400")
    files = read_tree(assets)
    assert kept.items() <= files.items()
    listed = {output / line.split("  ")[1] for line in (output / MANIFEST).read_text().splitlines()}
    assert files.keys() - kept.keys() == listed - {output / "index.html"} | {output / MANIFEST}
    assert list_candidate_pages(output, ids) == ["frb"]


def test_edited_file_is_not_replaced(original, first_report, tmp_path, capsys):
    output = shutil.copytree(first_report, tmp_path / "report")
    (output / ASSET_DIRECTORY / "sky.png").write_bytes(b"annotated")
    before = read_tree(output)
    assert main(["report", f"--catalog={original}", f"--output={output}", "--gallery=0"]) == 1
    assert "sky.png is not a report's file, or was edited" in capsys.readouterr().err
    assert read_tree(output) == before


def test_interrupted_update_can_be_repeated(original, ids, first_report, tmp_path, monkeypatch):
    output = shutil.copytree(first_report, tmp_path / "report")

    def fail(path):
        raise OSError("disk failure")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", fail)
        assert main(["report", f"--catalog={original}", f"--output={output}", "--gallery=0"]) == 1
    write_report(original, output, "--min-dm=400")
    assert list_candidate_pages(output, ids) == ["frb"]


def test_manifest_lists_every_file(first_report):
    listed = {line.split("  ")[1] for line in (first_report / MANIFEST).read_text().splitlines()}
    written = {str(path.relative_to(first_report)) for path in read_tree(first_report)}
    assert written == listed | {MANIFEST}


def test_foreign_index_is_kept(original, tmp_path, capsys):
    (tmp_path / "index.html").write_text("my home page")
    assert main(["report", f"--catalog={original}", f"--output={tmp_path}"]) == 1
    assert "is not a report's file" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my home page"]
