import os
import subprocess
import sys

import pytest

from tests.catalog.factories import open_writer

# Root may write anywhere, so the check for a writable directory is replaced.
COMMAND = """
import sys
from reprocess.cli.main import main
from reprocess.core import kernel_cache
kernel_cache._is_writable = lambda directory: False
main(sys.argv[1:])
from reprocess.simulate.template import normal_cdf
print(normal_cdf.stats.cache_path)
"""


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [("review --catalog .", "Nothing to"), ("inject a b", "specify a burst")],
)
def test_kernels_load_in_a_read_only_install_with_no_home(tmp_path, arguments, answer):
    open_writer(tmp_path)
    environment = {"NUMBA_CACHE_DIR": "", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", COMMAND, *arguments.split()]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
    )
    assert answer in result.stderr and "Traceback" not in result.stderr
    assert result.stdout.startswith(str(tmp_path / "reprocess-kernels-"))
