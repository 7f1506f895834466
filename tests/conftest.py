import os
import signal
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The directory of real telescope files, which are not part of this repository."""
    directory = os.environ.get("REPROCESS_TEST_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("REPROCESS_TEST_DATA does not name a directory")
    return Path(directory).resolve()


@pytest.fixture
def ctrl_c():
    """Restore the SIGINT handler: child processes of a background job would inherit SIG_IGN."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
