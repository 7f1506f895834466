"""Settings as users type them."""

import codecs
import dataclasses
import random
import subprocess
import sys
from pathlib import Path

import pytest

from reprocess.cli.main import build_parser, main
from reprocess.core.settings_parser import read_list
from reprocess.errors import ReprocessError
from reprocess.pipeline.settings import SETTING_GROUPS, SETTING_NAMES, read_settings


def parse_options(*arguments):
    args = build_parser().parse_args(["run", "x", *map(str, arguments)])
    return read_settings({k: v for k, v in vars(args).items() if k in SETTING_NAMES}, args.config)


def encode_like_an_editor(lines, rng):
    """With the line ends, marks, blank lines and spaces that editors leave."""
    end = rng.choice(["\n", "\r\n"])
    text = "".join(
        rng.choice(["", " ", "\t"])
        + line
        + rng.choice(["", "  ", " # why"])
        + end * rng.randint(1, 3)
        for line in lines
    )
    return rng.choice([b"", codecs.BOM_UTF8]) + text.encode()


def test_every_name_belongs_to_one_stage():
    assert len(set(SETTING_NAMES)) == len(SETTING_NAMES)


def test_every_default_survives_being_typed():
    arguments = []
    for field in (
        field for group in SETTING_GROUPS.values() for field in dataclasses.fields(group)
    ):
        option = field.name.replace("_", "-")
        if isinstance(field.default, bool):
            arguments.append(f"--{option}" if field.default else f"--no-{option}")
        elif field.default not in (None, ()):
            arguments.append(f"--{option}={field.default}")
    assert parse_options(*arguments) == read_settings({})


@pytest.mark.parametrize("seed", range(10))
def test_files_read_the_same_however_they_were_saved(tmp_path, seed):
    rng = random.Random(seed)
    zap, toml = tmp_path / "zap.txt", tmp_path / "my.toml"
    zap.write_bytes(encode_like_an_editor(["1500 - 1503", "1420.4", "1301 1300"], rng))
    toml.write_bytes(
        encode_like_an_editor(["dm-max = 2000", "subbands = false", f"zap_mhz = '@{zap}'"], rng)
    )
    expected = parse_options(
        "--dm-max=2e3", "--no-subbands", "--zap-mhz=1420.4,1300-1301", "--zap-mhz=1500-1503"
    )
    assert expected.search.zap_mhz == ((1300, 1301), (1420.4, 1420.4), (1500, 1503))
    assert parse_options("--config", toml) == expected


def test_options_override_the_file(tmp_path):
    toml = tmp_path / "my.toml"
    toml.write_text(
        "dm_max = 2000\nsnr_min = 8\ncluster = 'mine.yaml'\nzap_mhz = [[100, 200], 300]\n"
    )
    settings = parse_options("--config", toml, "--dm-max", 900, "--workers", 2)
    assert (settings.search.dm_max, settings.search.snr_min) == (900, 8)
    assert (settings.run.workers, settings.run.cluster) == (2, "")
    assert settings.search.zap_mhz == ((100, 200), (300, 300))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"dm_maks = 5", "'dm_maks'; did you mean dm_max"),
        (b"[search]\ndm_max = 5", r"remove the line \[search\]"),
        (b"dm_max = 5\ndm-max = 6", "twice"),
        (b"dm_max = 'high'", "dm_max must be a number"),
        (b"dm_max = true", "dm_max must be a number"),
        (b"dm_max = nan", "dm_max must lie"),
        (b"workers = 2.5", "whole number"),
        (b"workers = 0", "1 or more"),
        (b"subbands = 'maybe'", "true or false"),
        (b"device = 'tpu'", "one of auto, cpu, gpu"),
        (b"zap_mhz = '1400-'", "no frequency or range"),
        (b"catalog = ''", "catalog is empty"),
        (b"catalog = '$UNSET_VARIABLE/out'", r"catalog uses \$UNSET_VARIABLE, which is not set"),
        (b"catalog = '~no-such-user/out'", "no user's home"),
        (b"psrcat = false", "psrcat must be text"),
        (b"zap_mhz = [[1.4, 1.5]]", "add its unit"),
        (b"", "my.toml is empty"),
        (b"dm_max 5", "not valid TOML"),
        ("dm_max = 5".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, cause):
    (tmp_path / "my.toml").write_bytes(content)
    with pytest.raises(ReprocessError, match=cause):
        parse_options("--config", tmp_path / "my.toml")


def test_python_takes_paths_and_names_a_misspelling():
    assert read_settings({"archive": Path("a"), "catalog": "b"}).run.catalog == Path.cwd() / "b"
    with pytest.raises(ReprocessError, match="did you mean catalog"):
        read_settings({"catalogue": "b"})


def test_the_command_line_imports_nothing_heavy():
    code = (
        "import sys, reprocess.cli.main as m; m.build_parser();"
        "heavy = {'numpy', 'dask', 'pyarrow', 'duckdb', 'httpx', 'pydantic', 'yaml'};"
        "print(heavy & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_toml_expands_variables_but_not_in_a_password(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", "/scratch/a $b")
    monkeypatch.setenv("HOME", "/home/me")
    lines = ["catalog = '$SCRATCH/out'", "scratch = '${SCRATCH}2/$$x'", "psrcat = '~/p.db'"]
    lines += ["archive = 'https://me:pa$word@host.invalid$SCRATCH'", "model = ''"]
    (tmp_path / "my.toml").write_text("\n".join(lines))
    settings = parse_options("--config", tmp_path / "my.toml")
    assert settings.run.catalog == Path("/scratch/a $b/out")
    assert settings.archive.scratch == "/scratch/a $b2/$x"
    assert settings.archive.archive == "https://me:pa$word@host.invalid/scratch/a $b"
    assert (settings.sky.psrcat, settings.classify.model) == ("/home/me/p.db", None)


def test_a_huge_file_is_rejected_without_being_read(tmp_path):
    with (path := tmp_path / "huge").open("wb") as file:
        file.truncate(6 * 10**9)  # sparse
    for arguments in (["--config", path], [f"--zap-mhz=@{path}"]):
        with pytest.raises(ReprocessError, match="limit of 1 MB"):
            parse_options(*arguments)
    with pytest.raises(ReprocessError, match="limit of 100 MB"):
        read_list(path)


@pytest.mark.parametrize("option", ["--portal-url", "--device", "--no-such-option"])
def test_an_error_message_has_no_credentials(option, capsys):
    with pytest.raises(SystemExit, match=r"[12]"):
        sys.exit(main(["run", "x", f"{option}=ftp://me:hunter2@host.invalid/a"]))
    message = capsys.readouterr().err
    assert "host.invalid" in message
    assert "hunter2" not in message
