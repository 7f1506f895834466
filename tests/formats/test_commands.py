import gzip
import subprocess
import sys

from reprocess.cli.main import main
from reprocess.formats.zarr_store.store import open_store
from tests.formats.literal import build_psrfits, build_sigproc, make_noise_rows

FILE = build_psrfits(make_noise_rows(4, 12_000), 96, 1)


def test_info_prints_header_and_plan_without_heavy_imports(save_file):
    path = save_file(FILE[:-8000], "PM0141_017A1.sf")
    command = [sys.executable, "-X", "importtime", "-m", "reprocess", "info", path, "--dm-max=900"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    shown = " ".join(result.stdout.split())
    for fact in ("beam 10", "2001-06-21 12:57:32.250", "96 of 3 MHz", "msb", "truncated", "DM"):
        assert fact in shown
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert not imported & {"numba", "zarr", "pandas", "scipy", "dask", "tensorflow"}


def test_info_reports_why_a_file_is_skipped(save_file, capsys):
    path = save_file(build_psrfits(make_noise_rows(1, 80), primary={"OBS_MODE": "PSR"}))
    assert main(["info", str(path)]) == 1
    assert capsys.readouterr().err == f"reprocess: {path}: fold-mode data (OBS_MODE is PSR)\n"


def test_info_shows_a_file_too_short_to_search(save_file, capsys):
    assert main(["info", str(save_file(build_sigproc(bytes(80))))]) == 0
    assert "cannot be searched: only 10 samples" in capsys.readouterr().out


def test_convert_continues_after_a_bad_file(save_file, tmp_path, capsys):
    (tmp_path / "data/deep").mkdir(parents=True)
    save_file(FILE[:4000], "data/a cut.sf")
    save_file(gzip.compress(FILE), "data/deep/a b.SF.gz")
    save_file(build_sigproc(bytes(80)), "data/deep/a_b.SF.gz")
    save_file(b"cloudy", "data/night.log")
    assert main(["convert", str(tmp_path / "data"), "-o", str(tmp_path / "out")]) == 1
    out, err = capsys.readouterr()
    assert [open_store(line).header.nchan for line in out.splitlines()] == [96, 8]
    assert "failed a cut.sf: truncated" in err


def test_convert_does_not_replace_another_files_store(save_file, tmp_path, capsys):
    output = ["-o", str(store := tmp_path / "one.zarr")]
    first, second = str(save_file(FILE, "a.sf")), str(save_file(build_sigproc(bytes(80)), "b.fil"))
    assert [main(["convert", path, *output]) for path in (first, first, second)] == [0, 0, 1]
    assert "made from another file" in capsys.readouterr().err
    assert main(["convert", first, second, *output]) == 1
    assert open_store(store).header.nchan == 96
