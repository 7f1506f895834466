"""The default pipeline on one pointing, in this process: what a worker does, with no cluster."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pandas as pd

from reprocess.catalog.query.api import query
from reprocess.formats.files import open_observation
from reprocess.pipeline.cluster.tasks import load_libraries
from reprocess.pipeline.execution.session import Session
from reprocess.pipeline.settings import read_settings
from reprocess.pipeline.work import InputFile, PointingBeams

STAGES = ("convert_s", "search_s", "classify_s", "calibrate_s", "inject_s")


@dataclass(frozen=True)
class Result:
    candidates: pd.DataFrame
    events: pd.DataFrame
    files: pd.DataFrame
    cpu_s: dict[str, float]  # each stage, `commit_s` (coincidence to commit) and `total_s`


def run_pointing(files: Sequence[Path], **options: object) -> Result:
    """Into a new catalogue, so that nothing is reused. The first call also pays for start-up."""
    with tempfile.TemporaryDirectory(dir=files[0].parent) as directory, ExitStack() as stack:
        settings = read_settings({"catalog": Path(directory, "catalog")} | options)
        load_libraries(files[0].parent)
        from reprocess.inference.model import load_model
        from reprocess.pipeline.beam import process_beam
        from reprocess.pipeline.pointing import finish_pointing

        writer = Session(settings, stack).writer
        headers = tuple(open_observation(file, settings.format).header for file in files)
        inputs = [
            InputFile(
                {"file": file.name},
                Path(directory, f"{file.name}.zarr"),
                file,
                pointing=PointingBeams(headers, index),
            )
            for index, file in enumerate(files)
        ]
        start = time.process_time()
        # The pipeline times its stages by the wall clock; lend it the processor's.
        with mock.patch("time.perf_counter", time.process_time):
            beams = [process_beam([each], settings) for each in inputs]
        searched = time.process_time()
        outcome = finish_pointing(
            "benchmark", "pointing", beams, load_model(None), writer, settings
        )
        end = time.process_time()

        for row in outcome.rows:
            if row["status"] != "done":
                raise SystemExit(f"{row['file']}: {row['message']}")
        cpu_s = {stage: sum(row[stage] for row in outcome.rows) for stage in STAGES}
        cpu_s |= {"commit_s": end - searched, "total_s": end - start}
        candidates, events, file_rows = (
            query(settings.run.catalog, f"FROM {name}")
            for name in ("candidates", "events", "files")
        )
        return Result(candidates, events, file_rows, cpu_s)
