"""The main job: from sources to a catalogue."""

import os
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprocess.archive.collection import Collection
from reprocess.archive.sources import resolve_sources
from reprocess.catalog.storage import layout
from reprocess.catalog.storage.lookup import read_collection_locations, read_recorded_files
from reprocess.core import kernel_cache
from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster.interrupts import DeferredSignals
from reprocess.pipeline.cluster.startup import check_cluster
from reprocess.pipeline.execution.driver import Driver
from reprocess.pipeline.execution.progress import Progress
from reprocess.pipeline.execution.session import Session
from reprocess.pipeline.execution.summary import Summary
from reprocess.pipeline.settings import Settings, read_settings

if TYPE_CHECKING:
    from reprocess.pipeline.execution.estimate import Estimate

DEMO = "SIM-DEMO"
Source = str | os.PathLike[str]


def run(
    *sources: Source | list[Source], config: Source | None = None, **options: Any
) -> Summary | Estimate:
    """Search files, directories or collections, as `reprocess run` does. The same call resumes.

    `options` are the command's, with underscores: `run("beam.sf", catalog="out", dm_max=2000)`.
    A file that fails raises nothing: it gets a row in `files`, and the result's `ok` is False.
    """
    started = time.perf_counter()
    settings = read_settings(options, Path(config) if config else None)
    kernel_cache.choose_cache_directory(settings.run.catalog / ".kernels")
    check_cluster(settings.run)
    names = [s for each in sources for s in (each if isinstance(each, list | tuple) else [each])]
    collections = find_collections(names, settings)
    if settings.run.dry_run:
        from reprocess.pipeline.execution.estimate import estimate_run  # imports dask

        return estimate_run(collections, settings)

    summary = Summary(settings.run.catalog, [collection.name for collection in collections])
    with DeferredSignals() as interrupts, ExitStack() as stack:
        session = Session(settings, stack)
        Driver(session, Progress(summary, stack), stack).run(collections, interrupts)
    summary.read_results()
    summary.elapsed_s = time.perf_counter() - started
    return summary


def find_collections(sources: list[Source], settings: Settings) -> list[Collection]:
    catalog = settings.run.catalog
    resolved = [_simulate_if_demo(s, settings) if isinstance(s, str) else Path(s) for s in sources]
    locations = read_collection_locations(catalog) if layout.is_catalog(catalog) else {}

    def list_files(name: str) -> Iterable[str]:
        return read_recorded_files(catalog, name, ()) if name in locations else ()

    collections = list(
        resolve_sources(resolved, settings.archive, locations, [catalog], list_files)
    )
    if not collections:
        raise ReprocessError("nothing to search: name a file, a directory or a collection")
    return collections


def _simulate_if_demo(source: str, settings: Settings) -> str | Path:
    """For the demo's name, simulate its files and return their directory."""
    if source != DEMO or Path(settings.archive.archive, DEMO).is_dir():
        return source
    from reprocess.simulate.demo import write_demo

    directory = settings.run.catalog / "simulated" / DEMO
    write_demo(directory)
    return directory
