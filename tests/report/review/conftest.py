import threading
from contextlib import ExitStack, closing, contextmanager

import pytest

from reprocess.catalog.query.api import query_records
from reprocess.catalog.query.filters import Filters
from reprocess.report.review.queue import load_review_queue
from reprocess.report.review.server import ReviewServer
from reprocess.report.review.session import ReviewSession
from tests.report.review.sample_catalog import write_catalog


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("review")
    write_catalog(directory / "catalog", directory)
    return directory / "catalog"


@pytest.fixture(scope="session")
def ids(original):
    """The events' IDs, best first."""
    rows = query_records(original, "SELECT event_id FROM events ORDER BY time_s")
    return [row["event_id"] for row in rows]


@pytest.fixture
def serve(catalog):
    """A context manager that runs a server in a thread."""

    @contextmanager
    def serve_review(user="first", port=0, limit=100, labelled=False, blind=None, **filters):
        queue = load_review_queue(catalog, Filters(**filters), limit, labelled, blind)
        with (
            closing(ReviewSession(catalog, queue)) as session,
            ReviewServer(session, user, port) as server,
        ):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield server
            finally:
                server.shutdown()

    return serve_review


@pytest.fixture
def start_server(serve):
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(serve(*args, **options))


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def other_page(browser):
    """A second person's tab."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors
        assert page.evaluate("window.hacked") is None
