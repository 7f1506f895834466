"""Turn a user's filters into SQL."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, timedelta

from reprocess.catalog.query.sql import Connection, format_number, quote_literal
from reprocess.errors import ReprocessError

_NAME_COLUMNS = ("collection", "file")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Filters:
    """Each field is an option of `reprocess query`. A candidate must pass all that are set."""

    min_snr: float | None = None
    max_snr: float | None = None
    min_dm: float | None = None
    max_dm: float | None = None
    min_dm_excess: float | None = None
    min_probability: float | None = None
    cone: Sequence[str | float] | None = None
    since: str | None = None
    until: str | None = None
    collection: Sequence[str] | None = None
    file: Sequence[str] | None = None
    id: Sequence[str] | None = None
    label: str | None = None
    known: bool | None = None
    primary: bool = False
    include_simulated: bool = False

    def __post_init__(self) -> None:
        for name in (*_NAME_COLUMNS, "id"):  # one string is one pattern, not one per character
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])

    def build_conditions(self) -> list[str]:
        bounds = {
            "snr >=": self.min_snr,
            "snr <=": self.max_snr,
            "dm >=": self.min_dm,
            "dm <=": self.max_dm,
            "dm - dm_galactic >=": self.min_dm_excess,
            "probability >=": self.min_probability,
            "mjd >=": None if self.since is None else parse_mjd(self.since),
            "mjd <": None if self.until is None else parse_mjd(self.until, end_of_day=True),
        }
        terms = [
            f"{test} {format_number(value)}" for test, value in bounds.items() if value is not None
        ]
        terms += self.build_file_conditions()
        if self.cone:
            terms.append(_build_cone_condition(*parse_cone(self.cone)))
        if self.id:
            terms.append(
                f"candidate_id IN ({', '.join(quote_literal(i.strip()) for i in self.id)})"
            )
        if self.label:
            label = quote_literal(self.label)
            terms.append(f"event_id IN (SELECT event_id FROM event_labels WHERE label = {label})")
        if self.known is not None:
            terms.append(f"known_source IS {'NOT ' * self.known}NULL")
        if self.primary:
            terms.append("is_primary")
        return terms

    def reject_others(self, command: str, *supported: str) -> None:
        """Raise ReprocessError if a field that is not in `supported` is set."""
        for field in fields(self):
            if field.name not in supported and getattr(self, field.name) != field.default:
                option = field.name.replace("_", "-")
                raise ReprocessError(f"`{command}` has no exposure for the filter --{option}")

    def build_file_conditions(self) -> list[str]:
        """The conditions that apply to any table with the columns `collection` and `file`."""
        return [
            "(" + " OR ".join(_build_name_condition(column, each) for each in patterns) + ")"
            for column in _NAME_COLUMNS
            if (patterns := getattr(self, column))
        ]


def build_simulation_condition(connection: Connection, filters: Filters) -> str:
    """An SQL condition on `collection` and `file` that keeps simulated files out of real results.

    It is `true` if the user asks for them: with `include_simulated`, by candidate ID, or with
    filters that select no real file.
    """
    selected = " AND ".join(["status = 'done'", *filters.build_file_conditions()])
    kinds = connection.execute(
        f"SELECT DISTINCT is_simulated IS TRUE FROM _files WHERE {selected}"
    ).fetchall()
    if filters.include_simulated or filters.id or len(kinds) < 2:
        return "true"
    simulated = "SELECT (collection, file) FROM _files WHERE is_simulated"
    return f"(collection, file) NOT IN ({simulated})"


def apply_filters(connection: Connection, filters: Filters, file_condition: str = "true") -> None:
    """Shadow tables with filtered views for all later SQL on `connection`.

    `filters` apply to the tables of candidates and events; `file_condition` to all with files.
    """
    warn_of_unknown_names(connection, filters)
    tables = dict.fromkeys(("candidates", "events", "background"), filters.build_conditions())
    tables |= {"files": [], "injections": []}
    for table, conditions in tables.items():
        if (condition := " AND ".join([file_condition, *conditions])) != "true":
            connection.execute(
                f"CREATE TEMP VIEW {table} WITH (defer_binding) "
                f"AS FROM memory.main.{table} WHERE {condition}"
            )


def warn_of_unknown_names(connection: Connection, filters: Filters) -> None:
    """Warn of a pattern that matches no file, so that a typo is not mistaken for a null result."""
    for column in _NAME_COLUMNS:
        for pattern in getattr(filters, column) or ():
            if connection.execute(
                f"FROM files WHERE {_build_name_condition(column, pattern)} LIMIT 1"
            ).fetchall():
                continue
            nearest = connection.execute(
                f"SELECT DISTINCT {column} FROM files ORDER BY "
                f"jaro_similarity(lower({column}), lower({quote_literal(pattern)})) DESC, 1 LIMIT 3"
            )
            names = ", ".join(repr(name) for (name,) in nearest.fetchall()) or "none"
            log.warning("No %s in the catalogue matches %r. Nearest: %s", column, pattern, names)


def parse_mjd(text: str, *, end_of_day: bool = False) -> float:
    """An MJD, or an ISO date or time, which is UTC unless it says otherwise."""
    from reprocess.core.header import MJD_ZERO  # imports NumPy, which most queries do not need

    text = text.strip()
    if re.fullmatch(r"\d{5}(\.\d*)?", text):
        return float(text) + (end_of_day and text.isdigit())
    try:
        instant = datetime.fromisoformat(text)
    except ValueError:
        raise ReprocessError(
            f"{text!r} is not a date: use 2001-07-24, 2001-07-24T19:50:01 or an MJD"
        ) from None
    instant = instant.replace(tzinfo=instant.tzinfo or UTC)
    days = (instant - MJD_ZERO.replace(tzinfo=UTC)) / timedelta(days=1)
    return days + (end_of_day and len(text) <= len(date.max.isoformat()))


def parse_cone(cone: Sequence[str | float]) -> tuple[float, float, float]:
    """(ra_deg, dec_deg, radius_deg) from degrees or sexagesimal text."""
    from reprocess.core import coordinates  # imports NumPy, which most queries do not need

    ra, dec, radius = (text if isinstance(text, str) else f"{text:.10f}" for text in cone)
    try:
        ra_deg = coordinates.parse_angle_deg(ra, hours=True)
        dec_deg, radius_deg = map(coordinates.parse_angle_deg, (dec, radius))
    except ValueError as error:
        raise ReprocessError(f"--cone: {error}") from None
    if not (0 <= ra_deg <= 360 and abs(dec_deg) <= 90 and 0 < radius_deg <= 180):
        raise ReprocessError(
            "a cone needs an RA of 0 to 360°, a declination of -90 to 90° and a radius up to 180°"
        )
    return ra_deg, dec_deg, radius_deg


def _build_cone_condition(ra_deg: float, dec_deg: float, radius_deg: float) -> str:
    # In SQL, because the scan evaluates it.
    haversine = (
        f"pow(sin(radians(dec_deg - {format_number(dec_deg)}) / 2), 2) "
        f"+ {format_number(math.cos(math.radians(dec_deg)))} * cos(radians(dec_deg)) "
        f"* pow(sin(radians(ra_deg - {format_number(ra_deg)}) / 2), 2)"
    )
    # The range in declination lets the scan skip most row groups.
    return (
        f"dec_deg BETWEEN {format_number(dec_deg - radius_deg)} "
        f"AND {format_number(dec_deg + radius_deg)} "
        f"AND {haversine} <= {format_number(math.sin(math.radians(radius_deg) / 2) ** 2)}"
    )


def _build_name_condition(column: str, pattern: str) -> str:
    """A file name may omit its directory, and a collection name may end in a slash."""
    pattern = pattern.rstrip("/")
    tests = [f"{column} = {quote_literal(pattern)}"]
    if column == "file":
        tests.append(f"ends_with(file, {quote_literal('/' + pattern)})")
    if set(pattern) & set("*?["):
        variants = [pattern, f"*/{pattern}"] if column == "file" else [pattern]
        tests += [f"{column} GLOB {quote_literal(variant)}" for variant in variants]
    return " OR ".join(tests)
