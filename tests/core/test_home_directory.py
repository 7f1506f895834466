import pytest

from reprocess.cli.main import main

PATH = "~no-such-user/data"


@pytest.mark.parametrize(
    "arguments",
    [
        ["info", PATH],
        ["query", "--output", PATH],
        ["query", "--saved", PATH],
        ["extract", "ID", "--output", PATH],
        ["simulate", PATH],
        ["status", "--catalog", PATH],
        ["collections", "--archive", PATH],
        ["run", ".", "--dry-run", "--scratch", PATH],
    ],
)
def test_an_unknown_user_in_a_path_is_named(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert "~no-such-user is no user's home directory" in capsys.readouterr().err
