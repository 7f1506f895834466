"""Examples from the user's own data: injections into it, its false triggers, and their labels."""

import itertools
import logging
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from reprocess.catalog.query.api import query
from reprocess.catalog.storage import layout
from reprocess.core import settings_parser
from reprocess.errors import ReprocessError
from reprocess.formats.files import open_observation
from reprocess.formats.memory import ObservationSlice
from reprocess.formats.observation import Observation
from reprocess.formats.settings import FormatSettings
from reprocess.pipeline.execution.serial import plan_pointings, search_pointings
from reprocess.pipeline.job import Source, find_collections
from reprocess.pipeline.planning import PlannedPointing
from reprocess.pipeline.settings import Settings
from reprocess.preprocess.pyramid import Pyramid
from reprocess.search.settings import SearchSettings
from reprocess.training import stored_examples
from reprocess.training.examples import BACKGROUND, INJECTION, LABELLED, Examples
from reprocess.training.injected_examples import find_injected_bursts, plan_bursts
from reprocess.training.settings import ExampleSettings

log = logging.getLogger(__name__)

# These bound the work, so that training takes minutes whatever the size of the catalogue.
FILES_MAX = 300
SLICE_S, SLICE_PIXELS = 60.0, 2e8
SLICES_MAX, PIXELS_MAX = 300, 1.5e10
BACKGROUND_COUNT, BACKGROUND_PIXELS = 6, 5e7

_FILES_SQL = """
    SELECT pointing, file, path, store, (collection, file) IN (
        SELECT (collection, file) FROM candidates WHERE accepted
    ) AS has_bursts
    FROM files WHERE status = 'done' ORDER BY md5(? || pointing), file
"""


def search_sample(
    sources: list[Source], settings: Settings, example_settings: ExampleSettings
) -> None:
    """Search some pointings of `sources`, drawn at random, into the settings' catalogue."""
    sample = list(_sample_pointings(sources, settings, example_settings))
    search_pointings(tqdm(sample, "pointings searched", disable=None), settings)


def _sample_pointings(
    sources: list[Source], settings: Settings, example_settings: ExampleSettings
) -> Iterator[PlannedPointing]:
    rng, remaining_bytes = (
        np.random.default_rng(example_settings.seed),
        example_settings.data_gb * 1e9,
    )
    n_files = 0
    collections = find_collections(sources, settings)
    for i in rng.permutation(len(collections)):
        pointings = plan_pointings(collections[i], settings)
        for j in rng.permutation(len(pointings)):
            yield pointings[j]
            remaining_bytes -= pointings[j].size_bytes
            n_files += pointings[j].file_count
            if remaining_bytes <= 0 or n_files >= FILES_MAX:
                return


class CatalogExamples:
    """A catalogue's stored examples, and more injections where its samples are still readable."""

    def __init__(
        self, catalog: Path, example_settings: ExampleSettings, excluded: Collection[str] = ()
    ) -> None:
        """The pointings in `excluded` are left out, unless there are no others."""
        self.catalog, self._example_settings = layout.get_catalog_root(catalog), example_settings
        stored = layout.read_description(self.catalog)["settings"]
        self._search = settings_parser.restore_settings(SearchSettings, stored)
        self._format = settings_parser.restore_settings(FormatSettings, stored)
        files = query(catalog, _FILES_SQL, [str(example_settings.seed)])
        if files.empty:
            raise ReprocessError("no file could be searched, so there are no examples")
        # A format 1 model names each pointing as collection/pointing.
        excluded = {*excluded, *(name.rpartition("/")[2] for name in excluded)}
        if files["pointing"].isin(excluded).all():
            log.warning("The model was trained on all these pointings: the metrics are biased")
            excluded = ()
        self._excluded = excluded
        files = files[~files["pointing"].isin(excluded)]
        self._pointings = sorted(set(files["pointing"].head(FILES_MAX)))
        readable = filter(_find_samples_path, files.itertuples())
        self._files = list(itertools.islice(readable, FILES_MAX))

    def build_examples(self) -> Examples:
        parts = [*self._inject_positives(), *self._load_stored_examples()]
        if any(part.is_burst.any() for part in parts):
            return Examples.join(parts)
        if self._files:
            raise ReprocessError("the files are too short or too empty to find injected bursts in")
        raise ReprocessError(
            f"{self.catalog} stores no cut-outs of injected bursts, and its raw files and Zarr "
            "stores are all missing: restore some, or name the collection instead"
        )

    def sample_backgrounds(self, pointings: Collection[str]) -> list[Pyramid]:
        """Backgrounds for the sweep network, from files with no accepted candidates."""
        rng = np.random.default_rng(self._example_settings.seed)
        files = [f for f in self._files if f.pointing in pointings and not f.has_bursts]
        return [
            Pyramid(
                self._draw_slice(files[i], np.inf, BACKGROUND_PIXELS, rng), self._search.zap_mhz
            )
            for i in rng.permutation(len(files))[:BACKGROUND_COUNT]
        ]

    def _inject_positives(self) -> Iterator[Examples]:
        rng, n_pixels = np.random.default_rng(self._example_settings.seed), 0
        indices = itertools.cycle(rng.permutation(len(self._files)))
        with tqdm(
            desc="bursts injected", total=self._example_settings.bursts, disable=None
        ) as progress:
            remaining = self._example_settings.bursts
            for seed, index in zip(range(SLICES_MAX), indices, strict=False):
                file = self._files[index]
                data_slice = self._draw_slice(file, SLICE_S, SLICE_PIXELS, rng)
                bursts = plan_bursts(rng, data_slice.header, self._search)
                # Bursts are sorted by DM, so take a random subset.
                count = min(
                    remaining, -(-self._example_settings.bursts // min(len(self._files), 10))
                )
                bursts = [bursts[i] for i in np.sort(rng.permutation(len(bursts))[:count])]
                if bursts:
                    yield find_injected_bursts(
                        data_slice, bursts, seed, file.pointing, self._search
                    )
                progress.update(len(bursts))
                remaining -= len(bursts)
                n_pixels += data_slice.header.n_samples * data_slice.header.nchan
                if not remaining or n_pixels > PIXELS_MAX:
                    return

    def _load_stored_examples(self) -> Iterator[Examples]:
        tables = [
            stored_examples.query_candidate_examples(self.catalog, self._pointings),
            stored_examples.query_calibration_examples(self.catalog, self._example_settings.seed),
        ]
        table = pd.concat(tables).astype({"is_burst": bool, "low_dm": bool})
        table = table[~table["pointing"].isin(self._excluded)]
        log.info(
            "From the catalogue: %d rejected and %d labelled candidates, %d background events and "
            "%d injections",
            *((table["kind"] == kind).sum() for kind in ("", LABELLED, BACKGROUND, INJECTION)),
        )
        return stored_examples.load_examples(self.catalog, table)

    def _draw_slice(
        self, file: pd.Series, seconds: float, pixels: float, rng: np.random.Generator
    ) -> Observation:
        observation = open_observation(_find_samples_path(file), self._format)
        header = observation.header
        count = int(min(header.n_samples, seconds / header.tsamp_s, pixels / header.nchan))
        return ObservationSlice(observation, int(rng.integers(header.n_samples - count + 1)), count)


def _find_samples_path(file: pd.Series) -> str:
    """The file's store, or else the file itself; empty if both are missing."""
    paths = (path for path in (file.store, file.path) if isinstance(path, str))
    return next((path for path in paths if Path(path).exists()), "")
