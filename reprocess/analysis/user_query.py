"""Users' SQL: read-only, on the catalogue's tables and on the derived table `sources`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from reprocess.catalog.query.definitions.views import cache_files
from reprocess.catalog.query.filters import Filters, apply_filters, build_simulation_condition
from reprocess.catalog.query.read_only import check_read_only, tokenize
from reprocess.catalog.query.saved import read_saved_query
from reprocess.catalog.query.sql import Connection, make_interruptible, run_query
from reprocess.catalog.storage import layout
from reprocess.errors import ReprocessError

if TYPE_CHECKING:
    import pandas as pd

_SOURCE_TABLES = {"sources", "source_members"}


def query(
    path: layout.PathLike,
    sql: str | None = None,
    parameters: Sequence[Any] = (),
    *,
    saved: layout.PathLike | None = None,
    include_simulated: bool = False,
) -> pd.DataFrame:
    """Run `sql`, or the saved query or SQL file `saved`, on the catalogue in `path`.

    The dialect is DuckDB's, and each `?` stands for one of `parameters`. In a catalogue that also
    holds real data, saved queries and `sources` omit simulated files unless `include_simulated`.
    """
    if (sql is None) == (saved is None):
        raise ReprocessError("query takes exactly one of `sql` and `saved`")
    text = read_saved_query(str(saved)) if sql is None else sql
    filters = Filters(include_simulated=include_simulated)

    def fetch(connection: Connection) -> pd.DataFrame:
        prepare_query(connection, text, filters, is_saved=sql is None)
        return connection.execute(text, list(parameters)).df()

    return run_query(path, make_interruptible(fetch))


def prepare_query(connection: Connection, sql: str, filters: Filters, *, is_saved: bool) -> None:
    """Validate `sql`, and define the views that it reads."""
    check_read_only(connection, sql)
    names = {token.strip('"').lower() for token in tokenize(sql)}
    if names & {"events", "background", *_SOURCE_TABLES}:
        cache_files(connection)
    condition = build_simulation_condition(connection, filters)
    apply_filters(connection, filters, condition if is_saved else "true")
    if names & _SOURCE_TABLES:
        from reprocess.analysis.sources import create_source_views  # imports pandas and SciPy

        create_source_views(connection, condition, filters.build_conditions())
