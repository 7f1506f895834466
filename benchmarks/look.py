"""Time `plot`, `report` and `review` on a catalogue of a million random rows. Needs chromium."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from reprocess.catalog.query.api import query_records
from reprocess.catalog.storage.compact import compact_catalog
from reprocess.catalog.storage.lookup import load_pictures
from reprocess.selection.cuts import apply_cuts
from tests.catalog.factories import make_pointing, open_writer
from tests.report.conftest import QUIET_FLAGS
from tests.report.observed import write_catalog

ROWS_PER_BEAM = 1000
ROUND_TRIP_MS = 300

# From the key to the frame after the one that draws the next card.
KEY_PRESS_SCRIPT = """async () => {
  const card = () => document.querySelector(".card").dataset.id;
  const [before, start] = [card(), performance.now()];
  dispatchEvent(new KeyboardEvent("keydown", { key: "n" }));
  while (card() === before) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now() - start;
}"""
# From typing or deleting a digit to the end of the frame that draws the new gallery.
SEARCH_KEY_SCRIPT = """async () => {
  const [field, start] = [document.querySelector("[name=min-dm]"), performance.now()];
  field.value = field.value === "50" ? "500" : "50";
  field.dispatchEvent(new InputEvent("input", { bubbles: true }));
  await new Promise(requestAnimationFrame);
  await new Promise(setTimeout);
  return performance.now() - start;
}"""


def build_catalog(directory: Path, n_rows: int) -> Path:
    """2% of the rows are accepted, and those hold copies of a simulated burst's pictures."""
    write_catalog(directory / "small", directory)
    rows = query_records(
        directory / "small", "FROM candidates WHERE accepted AND has_pictures LIMIT 1"
    )
    (pictures,) = load_pictures(directory / "small", rows).values()
    writer, rng = open_writer(directory / "large"), np.random.default_rng(0)
    for number in range(-(-n_rows // (13 * ROWS_PER_BEAM))):
        name, files, rows, injections, _ = make_pointing(number, range(1, 14), ROWS_PER_BEAM)
        position = {"ra_deg": rng.uniform(0, 360), "dec_deg": rng.uniform(-80, 10)}
        files = [
            f | position | {"start_mjd": 52000.0 + number, "duration_s": 1800.0} for f in files
        ]
        rows = apply_cuts(rows.assign(probability=rows["probability"] ** 30, **position))
        stored = dict.fromkeys(rows.index[rows["accepted"]], pictures)
        writer.commit("survey", name, files, rows, injections, stored)
    compact_catalog(directory / "large")
    return directory / "large"


def print_elapsed(name: str, start_time: float) -> None:
    print(f"| {name} | {time.perf_counter() - start_time:.2f} s |", flush=True)


def press_keys(page: Page, name: str, script: str = KEY_PRESS_SCRIPT) -> None:
    times_ms = []
    for _ in range(25):
        times_ms.append(page.evaluate(script))
        time.sleep(0.2)
    median, slowest = statistics.median(times_ms), max(times_ms)
    print(f"| {name} | median {median:.0f} ms, slowest {slowest:.0f} ms |", flush=True)


def measure_commands(catalog: Path, page: Page) -> None:
    def build_command(*arguments: str) -> list[str]:
        return [sys.executable, "-m", "reprocess", *arguments, f"--catalog={catalog}"]

    name = query_records(catalog, "FROM candidates WHERE accepted LIMIT 1")[0]["candidate_id"]
    for arguments in (("plot", name, f"--output={catalog}.png"), ("report",)):
        start = time.perf_counter()
        subprocess.run(build_command(*arguments), check=True, capture_output=True)
        print_elapsed(f"`reprocess {arguments[0]}`", start)
    start = time.perf_counter()
    page.goto((catalog / "report" / "index.html").as_uri() + "#gallery")
    page.wait_for_selector("#cards a")
    print_elapsed("Open the report", start)
    start = time.perf_counter()
    page.select_option("[name=sort]", "dm")
    print_elapsed("Sort its gallery", start)
    press_keys(page, "From a key in its search field to the new gallery", SEARCH_KEY_SCRIPT)

    start = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(build_command("review"), **pipes) as server:
        try:
            page.goto(server.stdout.readline())
            page.wait_for_selector(".card")
            print_elapsed("`reprocess review`, to the first candidate", start)
            press_keys(page, "From a key to the next candidate")
            delay = {"latency": ROUND_TRIP_MS, "downloadThroughput": -1, "uploadThroughput": -1}
            network = page.context.new_cdp_session(page)
            network.send("Network.enable")
            network.send("Network.emulateNetworkConditions", delay | {"offline": False})
            press_keys(page, f"The same, with {ROUND_TRIP_MS} ms added to each request")
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="build the catalogue here, or reuse it")
    args = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as scratch:
        directory = (args.keep or Path(scratch)).absolute()
        directory.mkdir(exist_ok=True)
        catalog = (
            directory / "large"
            if (directory / "large").exists()
            else build_catalog(directory, args.rows)
        )
        print("| | Wall time |\n|---|---|")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_FLAGS)
            measure_commands(catalog, browser.new_page())


if __name__ == "__main__":
    main()
