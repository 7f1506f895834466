"""What a run needs only once it has work: a row in `runs`, a writer and a cluster."""

import json
import logging
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprocess.archive.collection import Collection
from reprocess.archive.scratch import Scratch
from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.sql import quote_literal
from reprocess.catalog.storage import layout, provenance
from reprocess.core import kernel_cache
from reprocess.errors import ReprocessError
from reprocess.inference.model import get_weights_digest
from reprocess.pipeline.cluster.startup import Cluster, open_cluster
from reprocess.pipeline.cluster.tasks import TaskContext
from reprocess.pipeline.settings import Settings

if TYPE_CHECKING:
    from reprocess.catalog.storage.commit import CatalogWriter
    from reprocess.crossmatch.psrcat import Psrcat

log = logging.getLogger(__name__)

SCHEDULER_GONE = "the Dask scheduler has gone. What was committed is safe: the same command resumes"


def collect_bound_settings(settings: Settings) -> dict[str, Any]:
    """The settings that change results, and so must be the same in every run on a catalogue."""
    weights = get_weights_digest(settings.classify.model)
    return provenance.get_setting_values(*settings.groups) | {"weights": weights}


def _find_superseded_weights(settings: Settings, weights: str) -> dict[str, str]:
    """The catalogue's `weights`, if they were shipped, and newer shipped ones take their place."""
    catalog = settings.run.catalog
    if settings.classify.model or not layout.is_catalog(catalog):
        return {}
    stored = layout.read_description(catalog)["settings"].get("weights", weights)
    if stored == weights:
        return {}
    runs = query_records(catalog, f"FROM runs WHERE weights = {quote_literal(stored)}")
    was_shipped = any(json.loads(run["settings"]).get("model") is None for run in runs)
    return {"weights": stored} if was_shipped else {}


class Session:
    cluster: Cluster
    job: TaskContext

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        """Creates the catalogue, or refuses one that was made with other settings."""
        self.settings, self._stack = settings, stack
        self._bound_settings = collect_bound_settings(settings)
        defaults = provenance.get_default_values(*settings.groups)
        superseded = _find_superseded_weights(settings, self._bound_settings["weights"])
        self._root = provenance.bind_settings(
            settings.run.catalog, self._bound_settings, defaults, superseded
        )
        if superseded:
            self.writer  # noqa: B018  # its row in `runs` records that the new weights are shipped
        self.has_cluster = False

    @cached_property
    def psrcat(self) -> Psrcat | None:
        from reprocess.crossmatch.psrcat import find_psrcat

        return find_psrcat(self.settings.sky)

    @cached_property
    def writer(self) -> CatalogWriter:
        from reprocess.catalog.storage.commit import CatalogWriter

        run_id = provenance.record_run(
            self._root,
            provenance.get_setting_values(*self.settings.groups, all_fields=True),
            weights=self._bound_settings["weights"],
            psrcat_version=self.psrcat.version if self.psrcat else None,
        )
        return CatalogWriter(self._root, self._bound_settings, run_id)

    def start_cluster(self, collection: Collection, scratch: Scratch, backlog: int) -> None:
        if self.has_cluster:
            return
        directory = self._stack.enter_context(layout.create_staging_directory(self._root))
        self.cluster = open_cluster(self.settings.run, directory, backlog, self._stack)
        if not kernel_cache.is_compiled("search/dedisperse/cpu.py"):
            log.info("Compiling the kernels takes a minute or so; only the first run does it")
        shared = (scratch.directory, Path(collection.location)) if self.settings.run.cluster else ()
        must_see = tuple(path for path in shared if path.is_absolute() and path.exists())
        self.job = TaskContext(
            self.settings, self.writer, self._bound_settings["weights"], directory, must_see
        )
        self.has_cluster = True

    def scale_workers(self, backlog: int) -> int:
        """Replace lost workers. Returns how many files the cluster can search at once."""
        self.job.run_directory.touch()  # or another run would take it as abandoned
        self.cluster.worker_pool.scale_workers(backlog)
        if self.cluster.client.status != "running":
            raise ReprocessError(SCHEDULER_GONE)
        return sum(self.cluster.client.nthreads().values())
