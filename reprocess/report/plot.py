"""`reprocess plot`: a candidate, any time in a file, or a pointing. No network is loaded here."""

from pathlib import Path

from matplotlib.figure import Figure

from reprocess.analysis.raw_data.beam import list_beams
from reprocess.analysis.raw_data.burst import BurstSamples, find_file, open_burst
from reprocess.analysis.raw_data.waterfall import WaterfallOptions
from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.sql import quote_literal, run_query
from reprocess.catalog.storage.layout import PathLike, is_catalog, read_description
from reprocess.catalog.storage.lookup import find_candidate, load_pictures
from reprocess.core.settings_parser import build_settings, expand_home
from reprocess.errors import BadFile, NotSearchData, ReprocessError
from reprocess.formats.files import open_observation
from reprocess.formats.settings import FormatSettings
from reprocess.report.candidate import Candidate, load_candidates
from reprocess.report.figures.pointing import draw_pointing
from reprocess.report.figures.waterfall import draw_waterfalls

ASSUMED_WIDTH_MS = 8.0  # where there is no candidate; it sets the default window and resolution


def load_candidate(catalog: PathLike, candidate_id: str) -> Candidate:
    name = find_candidate(catalog, candidate_id)["candidate_id"]
    return run_query(catalog, lambda connection: load_candidates(connection, [name]))[0]


def plot_candidate(
    catalog: PathLike,
    candidate: Candidate,
    output: Path | None,
    options: WaterfallOptions = WaterfallOptions(),  # noqa: B008 (it is frozen)
    all_beams: bool = False,
    archive: str = "",
) -> Figure:
    """The summary figure, or with `options` or `all_beams`, waterfalls from the raw data."""
    if all_beams or options != WaterfallOptions():
        row, dm, window_s = candidate.row, options.dm, options.window_s
        bursts = open_burst(
            catalog, row, all_beams=all_beams, dm=dm, window_s=window_s, archive=archive
        )
        return draw_waterfalls(bursts, options, candidate.id, output)

    # These import Numba and SciPy, which waterfalls do not need.
    from reprocess.report.figures.candidate_figure import draw_candidate

    if not (pictures := load_pictures(catalog, [candidate.row]).get(candidate.id)):
        from reprocess.report.figures.pictures import complete_pictures

        pictures = complete_pictures(catalog, candidate, {}, archive=archive)
    return draw_candidate(candidate, pictures, output)


def plot_file(
    catalog: PathLike,
    name: str,
    time_s: float,
    output: Path,
    options: WaterfallOptions,
    all_beams: bool = False,
    archive: str = "",
) -> Figure:
    """`name` is a path, which needs no catalogue, or the name of a searched file."""
    dm, path = options.dm or 0.0, expand_home(Path(name))
    if path.exists() and not all_beams:
        stored = read_description(catalog)["settings"] if is_catalog(catalog) else {}
        try:
            observation = open_observation(path, build_settings(FormatSettings, stored))
        except (BadFile, NotSearchData) as error:
            raise ReprocessError(f"{path}: {error}") from error
        _check_time(time_s, observation.header.duration_s, name)
        bursts = [BurstSamples(observation, time_s, dm, ASSUMED_WIDTH_MS)]
    elif not is_catalog(catalog):
        reason = "--all-beams needs its catalogue" if path.exists() else "there is no such file"
        raise ReprocessError(f"cannot draw {name}: {reason}, and {catalog} is not a catalogue")
    else:
        file = find_file(catalog, name)
        _check_time(time_s, file["duration_s"], name)
        half_channel_mhz = (file["freq_hi_mhz"] - file["freq_lo_mhz"]) / file["nchan"] / 2
        row = file | {"time_s": time_s, "dm": dm, "width_ms": ASSUMED_WIDTH_MS, "snr": None}
        row["ref_freq_mhz"] = file["freq_hi_mhz"] - half_channel_mhz
        window_s = options.window_s
        bursts = open_burst(catalog, row, all_beams=all_beams, window_s=window_s, archive=archive)
    return draw_waterfalls(bursts, options, f"{path.name} at {time_s:.7g} s", output)


def plot_pointing(catalog: PathLike, name: str, output: Path) -> Figure:
    if not (beams := list_beams(catalog, name)):
        raise ReprocessError(
            f"no searched pointing {name!r} in {catalog}: the names are in the column `pointing`"
        )
    columns = "collection, file, time_s, dm, snr, reject_reason"
    sql = f"SELECT {columns} FROM candidates WHERE pointing = {quote_literal(name)}"
    return draw_pointing(name, beams, query_records(catalog, sql), output)


def _check_time(time_s: float, duration_s: float, name: str) -> None:
    if not 0 <= time_s <= duration_s:
        raise ReprocessError(f"--time {time_s:g} is outside {name}, which lasts {duration_s:g} s")
