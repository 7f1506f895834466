"""Query a catalogue, and write the report's pages and figures."""

import shlex
import tempfile
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from reprocess.analysis.completeness import measure_completeness
from reprocess.analysis.exposure import describe_omitted_files, measure_exposure
from reprocess.analysis.rate import measure_rate
from reprocess.analysis.recovery import build_recovery_report
from reprocess.catalog.query.filters import Filters, apply_filters, build_simulation_condition
from reprocess.catalog.query.sql import Connection, run_query
from reprocess.catalog.query.status import read_status
from reprocess.report.candidate import Candidate
from reprocess.report.captions import format_position, format_utc, format_with_error
from reprocess.report.figures import overview
from reprocess.report.manifest import ASSET_DIRECTORY, INDEX, install_report
from reprocess.report.pages import render_template
from reprocess.report.site import gallery, sources, summary


def write_report(catalog: Path, output: Path, filters: Filters, gallery_size: int) -> Path:
    """Replace the report in `output`, once the new one is complete. Returns its `index.html`."""
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{ASSET_DIRECTORY}-", dir=output) as staged:
        _write_site(catalog.resolve(), Path(staged), filters, gallery_size)
        install_report(Path(staged), output)
    return output / INDEX


def _write_site(catalog: Path, root: Path, filters: Filters, gallery_size: int) -> None:
    directory = root / ASSET_DIRECTORY
    directory.mkdir()
    context, candidates = run_query(
        catalog,
        lambda connection: _read_tables(connection, catalog, directory, filters, gallery_size),
    )
    context |= _measure_search(catalog, filters.include_simulated)
    context["figures"]["completeness"] = overview.draw_completeness(
        context["completeness"], directory / "completeness.png"
    )
    context |= {
        "name": catalog.name,
        "made": datetime.now(UTC),
        "directory": ASSET_DIRECTORY,
        "catalog_option": shlex.join(["--catalog", str(catalog)]),
        "include_simulated": filters.include_simulated,
        "filter_options": format_filters(filters),
        "format_position": format_position,
        "format_utc": format_utc,
        "format_with_error": format_with_error,
    }

    def write_page(path: Path, template: str, **values: Any) -> None:
        text = render_template(f"site/{template}", **context, **values)
        path.write_text(text, "utf-8", "replace")

    listed = [source for group in context["sources"].values() for source in group]
    sources_by_id = {source["source_id"]: source for source in listed}
    entries = {}
    for candidate, entry, card in gallery.build_cards(catalog, candidates, directory):
        source = sources_by_id.get(context["source_ids"].get(candidate.id))
        entries[candidate.id] = entry | {"is_repeat": bool(source and source["n_events"] > 1)}
        path = directory / f"{candidate.stem}.html"
        write_page(path, "candidate.html", candidate=candidate, source=source, **card)
    context["entries"] = {candidate.id: entries[candidate.id] for candidate in candidates}
    for source in listed:
        command = shlex.join(["reprocess", "plot", source["source_id"], "--catalog", str(catalog)])
        path = directory / f"{source['page']}.html"
        write_page(path, "source.html", source=source, plot_command=command)
    for name in ("sources.html", "files.html", "style.css"):
        write_page(directory / name, name)
    write_page(root / INDEX, "index.html")


def _read_tables(
    connection: Connection, catalog: Path, directory: Path, filters: Filters, gallery_size: int
) -> tuple[dict[str, Any], list[Candidate]]:
    """The templates' values and the gallery, from one snapshot. Draws figures into `directory`."""
    # The filters apply only to the gallery, so they cannot bring simulations into statistics.
    condition = build_simulation_condition(
        connection, Filters(include_simulated=filters.include_simulated)
    )
    sources.create_source_tables(connection, condition)
    candidates = gallery.select_gallery(connection, filters, gallery_size)
    gallery_ids = [candidate.id for candidate in candidates]
    context = sources.read_sources(connection, gallery_ids)
    context["matching_event_count"] = gallery.count_matching_events(connection, filters)
    context["excluded_file_count"] = summary.count_rows(
        connection, f"files WHERE NOT ({condition})"
    )
    apply_filters(connection, Filters(), condition)
    context |= summary.read_summary(connection, read_status(connection, catalog, 0))
    context["background"] = background = summary.compare_with_background(connection, condition)
    context["figures"] = {
        "background": background
        and overview.draw_background(background, directory / "background.png"),
        "sky": overview.draw_sky(connection, directory / "sky.png"),
        "dm-time": overview.draw_dm_against_time(connection, directory / "dm-time.png"),
    }
    context["max_markers"] = overview.MAX_MARKERS
    return context, candidates


def _measure_search(catalog: Path, include_simulated: bool) -> dict[str, Any]:
    """What `exposure`, `rate` and `completeness` give with their default options."""
    exposure = measure_exposure(catalog, include_simulated=include_simulated)
    has_exposure = any(row["deg2_hours"] for row in exposure.rows)
    return {
        "exposure": exposure.rows,
        "omissions": describe_omitted_files(exposure.omitted_files),
        "rate": measure_rate(catalog, include_simulated=include_simulated)
        if has_exposure
        else None,
        "completeness": measure_completeness(catalog, include_simulated=include_simulated),
        "known_bursts": build_recovery_report(catalog),
    }


def format_filters(filters: Filters) -> str:
    """The command-line options that restrict the gallery; empty if there are none."""
    words: list[str] = []
    for name, value in asdict(filters).items():
        option = f"--{name.replace('_', '-')}"
        match name, value:
            case "known", False:
                words.append("--unknown")
            case ("include_simulated", _) | (_, None | False):
                pass
            case _, True:
                words.append(option)
            case "cone", _:
                words += [option, *map(str, value)]
            case _, [*patterns]:
                words += [word for pattern in patterns for word in (option, pattern)]
            case _:
                words += [option, value if isinstance(value, str) else f"{value:.12g}"]
    return shlex.join(words)
