import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Records that it was asked for a virtual environment, and is otherwise the real interpreter.
RIGHT_PYTHON = f'[ "$1" = -m ] && echo "$0 $*" || exec {sys.executable} "$@"'


@pytest.fixture
def create_venv(tmp_path):
    """Run the script with nothing on PATH but `programs`, where python3 has another version."""

    def run(programs):
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/cat").symlink_to(shutil.which("cat"))
        for name, body in {"bin/python3": "exit 1", **programs}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        shutil.copy(ROOT / ".python-version", tmp_path)
        command = ["/bin/sh", ROOT / "scripts/create_venv.sh"]
        environment = {"PATH": str(tmp_path / "bin")}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_the_required_version_is_found_beside_another_python3(create_venv):
    result = create_venv({"bin/python3.14": RIGHT_PYTHON})
    assert result.stdout.endswith("bin/python3.14 -m venv --clear .venv\n")


def test_uv_installs_a_missing_interpreter(create_venv):
    uv = '[ "$2" = install ] && : > installed && exit; [ -e installed ] && echo ./from-uv'
    result = create_venv({"bin/uv": uv, "from-uv": RIGHT_PYTHON})
    assert result.stdout == "./from-uv -m venv --clear .venv\n"


def test_one_line_says_what_to_install(create_venv):
    result = create_venv({})
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1 and "install python3.14 or uv" in result.stderr
