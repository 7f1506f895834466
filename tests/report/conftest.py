import shutil

import pytest
from PIL import Image

from reprocess.catalog.query.api import query_records
from reprocess.report.figures import overview
from tests.report.observed import BURSTS, write_catalog

QUIET_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("observed")
    write_catalog(directory / "catalog", directory)
    return directory / "catalog"


@pytest.fixture
def catalog(original, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(original, tmp_path / "catalog")


@pytest.fixture(scope="session")
def ids(original):
    """{a key of BURSTS: its candidate_id}."""
    rows = query_records(
        original, "SELECT candidate_id FROM candidates WHERE beam = 6 ORDER BY time_s"
    )
    return {name: row["candidate_id"] for name, row in zip(BURSTS, rows, strict=True)}


@pytest.fixture
def blank_figures(monkeypatch):
    """Figures take most of a report's time, so only the reports of shared fixtures draw them."""

    def save_blank(path, *_):
        for variant in (path, path.with_stem(f"{path.stem}-narrow")):
            Image.new("RGB", (1, 1)).save(variant)
        return 1.0, 1.0

    monkeypatch.setattr(overview, "_save_variants", save_blank)


@pytest.fixture(scope="module")  # no wider: Playwright keeps an event loop running in this thread
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS)


@pytest.fixture
def page(browser):
    """A tab in which no script may fail, and no header's markup may run."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        yield page
        assert not errors
        assert page.evaluate("window.hacked") is None
