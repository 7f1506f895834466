"""Run the real driver with its tasks executed inline, so that a test needs no cluster."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

import reprocess
from reprocess.inference.model import load_model
from reprocess.pipeline.beam import process_beam
from reprocess.pipeline.execution import driver
from reprocess.pipeline.execution.session import Session
from reprocess.pipeline.pointing import finish_pointing

NO_CALIBRATION = {"inject_fraction": 0, "background_fraction": 0}


class InlineClient:
    def submit(self, function, *arguments, **_):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def map(self, function, items, job, **_):
        return [self.submit(function, item, job) for item in items]


def start_inline_cluster(session, *_):
    session.cluster, session.job = SimpleNamespace(client=InlineClient()), session


def join_beams(collection, name, beams, session, psrcat):
    beams = [beam.result() if isinstance(beam, Future) else beam for beam in beams]
    return finish_pointing(
        collection, name, beams, load_model(), session.writer, session.settings, psrcat
    )


def run_inline(*sources, catalog, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "start_cluster", start_inline_cluster)
        patch.setattr(
            driver, "run_beam_task", lambda inputs, job: process_beam(inputs, job.settings)
        )
        patch.setattr(driver, "run_pointing_task", join_beams)
        return reprocess.run(*sources, catalog=catalog, **NO_CALIBRATION | options)
