"""`reprocess simulate` and `reprocess inject`."""

import argparse
import csv
import logging
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprocess.catalog.outputs import check_output
from reprocess.cli.options import add_setting_options, parse_settings
from reprocess.core.settings import check_range
from reprocess.errors import BadFile, NotSearchData, ReprocessError
from reprocess.formats.settings import FormatSettings

if TYPE_CHECKING:
    from reprocess.core.header import Header
    from reprocess.simulate.burst import Burst

log = logging.getLogger(__name__)

_MAX_RANDOM_BURSTS = 10_000  # bounds the run time
_MAX_BOXCAR_SAMPLES = 2000  # bounds the memory that one boxcar burst takes
# A key of --burst: the field of Burst that it sets, and its limits.
_BURST_KEYS = {
    "time": ("time_s", 0, math.inf),
    "dm": ("dm", 0, 20_000),
    "width": ("width_ms", 0.001, 2000),
    "snr": ("snr", 0.1, 1e6),
    "fluence": ("fluence_jy_ms", 1e-3, 1e6),
    "scattering": ("scattering_ms", 0, 2000),
    "index": ("spectral_index", -50, 50),
    "scintles": ("scintles", 0, 1000),
    "low": ("low", 0, math.inf),
    "high": ("high", 0, math.inf),
    "fill": ("fill", 0.01, 1),
}


def register(commands: argparse._SubParsersAction) -> None:
    simulate = commands.add_parser(
        "simulate",
        help="write SIM-DEMO, a small simulated collection",
        description="Write three 13-beam pointings with an FRB, a repeating source, a pulsar, "
        "a peryton and other interference. Files that are there already are kept.",
    )
    simulate.add_argument("directory", type=Path, metavar="DIRECTORY")
    simulate.add_argument("--truth", action="store_true", help="list the simulated bursts, as CSV")
    simulate.set_defaults(handler=_run_simulate)

    inject = commands.add_parser(
        "inject",
        help="write a copy of a file with bursts in it",
        description="Copy a PSRFITS or SIGPROC file, add bursts, and list them as CSV.",
    )
    inject.add_argument("source", type=Path, metavar="FILE")
    inject.add_argument("output", type=Path, metavar="COPY", help="must not exist yet")
    inject.add_argument(
        "--burst",
        action="append",
        default=[],
        metavar="time=S,dm=DM,width=MS,snr=SNR",
        help="a burst; repeatable. It also takes scattering=MS, index=, scintles=, low=MHZ, "
        "high=MHZ, and in place of snr, fluence=JY_MS or fill=0.8 (the recipe of Zhang et al.)",
    )
    inject.add_argument("--random", type=int, default=0, metavar="N", help="add N random bursts")
    inject.add_argument(
        "--recipe",
        choices=("physical", "zhang"),
        default="physical",
        help="of the random bursts (default: physical)",
    )
    inject.add_argument("--seed", type=int, default=0, help="(default: 0)")
    add_setting_options(inject, FormatSettings)
    inject.set_defaults(handler=_run_inject)


def _run_simulate(args: argparse.Namespace) -> None:
    from reprocess.simulate import demo
    from reprocess.simulate.injection_matching import describe_burst

    directory = check_output(args.directory, is_directory=True)
    if written := demo.write_demo(directory):
        log.info("Simulated %d files in %s", len(written), directory)
    if args.truth:
        _print_csv(
            {"file": name, "what": pulse.kind}
            | describe_burst(pulse.burst, header)
            | {"snr_ideal": snr}
            for name, pulse, header, snr in demo.list_pulses()
        )


def _run_inject(args: argparse.Namespace) -> None:
    import numpy as np

    from reprocess.formats.files import open_observation
    from reprocess.simulate.burst import compute_sweep_s, draw_burst, draw_zhang_burst
    from reprocess.simulate.injected_copy import write_injected_copy
    from reprocess.simulate.injection_matching import describe_burst

    check_range(args, random=(0, _MAX_RANDOM_BURSTS), seed=(0, 2**64))
    if not args.burst and not args.random:
        raise ReprocessError(
            "specify a burst with --burst time=1,dm=500,width=2,snr=15, or --random N"
        )
    output = check_output(args.output, [args.source])
    if output.exists():
        raise ReprocessError(f"{output} exists already; name a new file for the copy")
    if not output.parent.is_dir():
        raise ReprocessError(f"the directory {output.parent} does not exist")
    if output.suffix.lower() in (".gz", ".zarr"):
        raise ReprocessError(f"the copy is a plain file: omit the suffix {output.suffix}")
    try:
        recording = open_observation(args.source, parse_settings(args, FormatSettings))
    except (BadFile, NotSearchData) as error:
        raise ReprocessError(f"{args.source}: {error}") from error
    header = recording.header

    bursts = [_parse_burst(text, header) for text in args.burst]
    rng = np.random.default_rng(args.seed)
    draw: Any = draw_zhang_burst if args.recipe == "zhang" else draw_burst
    bursts += [draw(rng, header) for _ in range(args.random)]
    bursts.sort(key=lambda burst: burst.time_s)
    injected = write_injected_copy(args.source, recording, bursts, args.seed, output)

    pairs = list(zip(bursts, injected.snr_ideal, strict=True))
    for burst, snr in pairs:
        if snr < 0.95 * burst.snr:
            log.warning("At %g s the data can hold S/N %.1f, not %g", burst.time_s, snr, burst.snr)
        if burst.time_s + compute_sweep_s(header, burst.dm) > header.duration_s:
            log.warning("The burst at %g s sweeps past the end of the file", burst.time_s)
    _print_csv(describe_burst(burst, header) | {"snr_ideal": snr} for burst, snr in pairs)


def _parse_burst(text: str, header: Header) -> Burst:
    from reprocess.simulate.burst import Burst

    fields: dict[str, Any] = {}
    for item in text.replace(",", " ").replace("= ", "=").replace(" =", "=").split():
        key, _, value = item.lower().partition("=")
        if key not in _BURST_KEYS:
            raise ReprocessError(f"--burst {text}: {key!r} is not one of {', '.join(_BURST_KEYS)}")
        name, low, high = _BURST_KEYS[key]
        if name in fields:
            raise ReprocessError(f"--burst {text}: {key} is given twice; repeat --burst instead")
        try:
            fields[name] = float(value)
        except ValueError:
            raise ReprocessError(f"--burst {text}: {key} needs a plain number") from None
        if key == "time":
            high = header.duration_s
        if not low <= fields[name] <= high:
            raise ReprocessError(f"--burst {text}: {key} must lie between {low:g} and {high:g}")
    if "fill" in fields:
        if fields.keys() & {"snr", "fluence_jy_ms", "scattering_ms", "spectral_index", "scintles"}:
            raise ReprocessError(
                f"--burst {text}: fill combines only with time, dm, width, low, high"
            )
        if fields.get("width_ms", 0) > (widest_ms := _MAX_BOXCAR_SAMPLES * header.tsamp_s * 1e3):
            raise ReprocessError(f"--burst {text}: with fill, the width is at most {widest_ms:g}")
    if {"snr", "fluence_jy_ms"} <= fields.keys():
        raise ReprocessError(f"--burst {text}: give snr or fluence, not both")
    missing = [key for key in ("time", "dm", "width") if _BURST_KEYS[key][0] not in fields]
    if not fields.keys() & {"snr", "fluence_jy_ms", "fill"}:
        missing.append("snr or fluence")
    if missing:
        raise ReprocessError(f"--burst {text}: it needs {', '.join(missing)}")
    burst = Burst(band_mhz=(fields.pop("low", 0), fields.pop("high", math.inf)), **fields)
    if not len(burst.get_band_freqs_mhz(header)):
        band = f"{header.freqs_mhz.min():g} to {header.ref_freq_mhz:g} MHz"
        raise ReprocessError(f"--burst {text}: it covers none of the file's channels, {band}")
    return burst


def _print_csv(rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(row)
        writer.writerow(round(v, 6) if isinstance(v, float) else v for v in row.values())
