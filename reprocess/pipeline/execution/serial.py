"""Search pointings in the calling process, with no cluster."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack

from reprocess.archive.collection import Collection
from reprocess.archive.scratch import Scratch
from reprocess.errors import ReprocessError
from reprocess.inference.model import load_model
from reprocess.pipeline.beam import BeamResult, process_beam
from reprocess.pipeline.execution.session import Session
from reprocess.pipeline.inputs import prepare_input, reserve_scratch
from reprocess.pipeline.planning import Planner
from reprocess.pipeline.pointing import finish_pointing
from reprocess.pipeline.settings import Settings
from reprocess.pipeline.work import InputFile, PlannedPointing, Row, StoredBeam

log = logging.getLogger(__name__)


def plan_pointings(collection: Collection, settings: Settings) -> list[PlannedPointing]:
    """The pointings of `collection` that the catalogue lacks, without possible duplicates."""
    plan = Planner(settings).plan(collection)
    if plan.error:
        raise ReprocessError(plan.error)
    _log_failures(plan.rows)
    return plan.pointings


def search_pointings(pointings: Iterable[PlannedPointing], settings: Settings) -> None:
    model = load_model(settings.classify.model)
    scratch = Scratch(settings.archive, settings.run.catalog)
    with ExitStack() as stack:
        session = Session(settings, stack)
        for work in pointings:
            stores = reserve_scratch(work, scratch)
            beams: list[BeamResult | StoredBeam] = [*work.stored_beams]
            for files in work.beams:
                results = [prepare_input(file, scratch, settings.format) for file in files]
                _log_failures(row for row in results if not isinstance(row, InputFile))
                beams.append(
                    process_beam([i for i in results if isinstance(i, InputFile)], settings)
                )
            arguments = (work.collection.name, work.name, beams)
            _log_failures(
                finish_pointing(
                    *arguments, model, session.writer, session.settings, session.psrcat
                ).rows
            )
            scratch.release(stores or ())


def _log_failures(rows: Iterable[Row]) -> None:
    for row in rows:
        if row["status"] == "failed":
            log.warning("Left out %s: %s", row["file"], row["message"])
