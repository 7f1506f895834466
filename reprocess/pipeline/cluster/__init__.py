"""Dask clusters, their workers and the tasks that run on them."""

from pathlib import Path

DATA_DIRECTORY = Path(__file__).with_name("data")  # a checkout's cluster/ links to these files
PROFILE_NAMES = sorted(path.stem for path in DATA_DIRECTORY.glob("*.yaml"))
