"""Preloaded by the tests' Dask workers: a file's name, or a file beside it, triggers a fault."""

import errno
import os
import signal
import time

import reprocess
from reprocess.formats.zarr_store.store import convert_to_store
from reprocess.pipeline import beam


def convert_with_faults(source, *arguments):
    if source.name == "poison.sf":
        os.kill(os.getpid(), signal.SIGKILL)
    if source.with_name(".full").exists() and source.name.startswith("b"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if source.with_name(".vanish").exists() and source.name == "a2.sf":
        source.rename(source.with_name(".a2.sf"))
    while source.with_name(".hold").exists() and source.name == "quiet2.sf":
        source.with_name(".held").touch()
        time.sleep(0.05)
    convert_to_store(source, *arguments)


reprocess.__version__ = os.environ.get("FAKE_VERSION", reprocess.__version__)
beam.convert_to_store = convert_with_faults
