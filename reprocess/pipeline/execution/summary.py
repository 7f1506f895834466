"""The counts of a run, what was searched, and the best events."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.definitions.ranking import EVENT_ORDER
from reprocess.catalog.query.sql import quote_literal
from reprocess.core.terminal import format_table_lines
from reprocess.pipeline.work import PointingOutcome

BEST_COUNT = 10
BEST_COLUMNS = (
    "candidate_id",
    "file",
    "time_s",
    "dm",
    "snr",
    "width_ms",
    "probability",
    "known_source",
    "expected_false_alarms",
    "false_alarms_is_upper_limit",
)
COVERAGE_QUERY = """
    SELECT sum(seconds_usable) AS seconds_usable, sum(seconds_background) AS seconds_background,
        median(fluence_limit_jy_ms) FILTER (seconds_usable > 0) AS fluence_limit_jy_ms,
        count(*) FILTER (quality = 'degraded') AS n_degraded,
        count(*) FILTER (quality = 'unusable') AS n_unusable
    FROM files WHERE status = 'done' AND duplicate_of IS NULL AND {}"""


@dataclass
class Summary:
    """The counts are of this run alone. `best` and `coverage` include earlier runs too."""

    catalog: Path
    collections: list[str]
    n_done: int = 0
    n_skipped: int = 0
    n_duplicates: int = 0  # copies, or new names, of files that have results
    n_failed: int = 0
    n_earlier: int = 0  # files that earlier runs dealt with
    n_outdated: int = 0  # those of them with results from an older algorithm or model
    n_accepted: int = 0
    seconds_searched: float = 0.0
    elapsed_s: float = 0.0
    devices: set[str] = field(default_factory=set)  # that the workers chose
    unlisted: list[str] = field(default_factory=list)  # collections that could not be listed
    best: list[dict[str, Any]] = field(default_factory=list)
    coverage: dict[str, Any] = field(default_factory=dict)  # the columns of COVERAGE_QUERY
    published: list[str] = field(default_factory=list)  # whether each published burst was recovered

    @property
    def ok(self) -> bool:
        return not (self.n_failed or self.unlisted)

    def add_outcome(self, outcome: PointingOutcome) -> None:
        statuses = [row["status"] for row in outcome.rows if not row.get("duplicate_of")]
        self.n_duplicates += len(outcome.rows) - len(statuses)
        self.n_done += statuses.count("done")
        self.n_skipped += statuses.count("skipped")
        self.n_failed += statuses.count("failed")
        self.devices |= {row["device"] for row in outcome.rows if "device" in row}
        self.n_accepted += outcome.n_accepted
        self.seconds_searched += sum(row.get("seconds_searched", 0) for row in outcome.rows)

    def read_results(self) -> None:
        """The best event of each beam, so that one pulsar cannot fill the list."""
        from reprocess.analysis.recovery import build_recovery_report

        self.published = build_recovery_report(self.catalog)
        in_collections = f"collection IN ({', '.join(map(quote_literal, self.collections))})"
        (self.coverage,) = query_records(self.catalog, COVERAGE_QUERY.format(in_collections))
        self.best = query_records(
            self.catalog,
            f"""SELECT {", ".join(BEST_COLUMNS)}, count(*) OVER beam AS events FROM events
            WHERE selected AND {in_collections}
            WINDOW beam AS (PARTITION BY collection, file)
            QUALIFY row_number() OVER (beam ORDER BY {EVENT_ORDER}) = 1
            ORDER BY {EVENT_ORDER} LIMIT {BEST_COUNT}""",
        )

    def __str__(self) -> str:
        devices = " and ".join(sorted(device.upper() for device in self.devices))
        searched = f"searched on the {devices} ({format_duration(self.seconds_searched)} of data)"
        counts = {
            searched: self.n_done,
            "skipped": self.n_skipped,
            "duplicated or moved": self.n_duplicates,
            "failed": self.n_failed,
            "finished earlier": self.n_earlier,
        }
        files = ", ".join(f"{n} {label}" for label, n in counts.items() if n) or "none"
        lines = [f"Files: {files}. The run took {format_duration(self.elapsed_s)}."]
        lines += self._describe_coverage()
        if self.unlisted:
            lines.append(f"Collections that could not be listed: {len(self.unlisted)}.")
        if self.n_outdated:
            lines.append(
                f"Files with results from an older search or model: {self.n_outdated}. "
                "They are kept; --rerun-outdated searches them again."
            )
        if not self.ok:
            lines.append("The same command retries the failures.")
        if self.best:
            rows = list(map(_merge_upper_limit, self.best))
            lines += ["", "Accepted events, the best of each file:"]
            lines += format_table_lines(list(rows[0]), (list(row.values()) for row in rows))
        else:
            lines.append("No candidate was accepted.")
        if self.published:
            lines += ["", "Published bursts in the catalogue's data:", *self.published]
        lines += ["", f"Catalogue: {self.catalog}. See `reprocess query`, `report` and `rate`."]
        return "\n".join(lines)

    def _describe_coverage(self) -> Iterator[str]:
        totals = self.coverage
        if totals.get("seconds_usable") is not None:
            limit = totals["fluence_limit_jy_ms"]
            depth = f", to a median fluence limit of {limit:.3g} Jy ms" if limit else ""
            yield (
                f"Usable data: {format_duration(totals['seconds_usable'])}{depth}. "
                f"Background searched: {format_duration(totals['seconds_background'])}."
            )
        if totals.get("n_degraded") or totals.get("n_unusable"):
            yield (
                f"Files of poor quality: {totals['n_degraded']} degraded, "
                f"{totals['n_unusable']} unusable. files.quality_reason gives the causes."
            )


def _merge_upper_limit(event: dict[str, Any]) -> dict[str, Any]:
    """The row to print, in which an upper limit on the false alarms reads `< 10`."""
    row = dict(event)
    if row.pop("false_alarms_is_upper_limit"):
        row["expected_false_alarms"] = f"< {row['expected_false_alarms']:.3g}"
    return row


def format_duration(seconds: float) -> str:
    for unit, length_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds / length_s:.1f} {unit}"
    return f"{seconds:.1f} s"
