"""Group files into beams and pointings by their headers, never by their names."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from reprocess.archive.collection import hash_names
from reprocess.core.header import SECONDS_PER_DAY, Header
from reprocess.formats.files import is_continuation

START_TOLERANCE_S = 1.0  # beams of one pointing start within this of each other

type BeamFiles = tuple[str, ...]  # the names of one beam's consecutive files
type Headers = Mapping[str, Header]


@dataclass(frozen=True)
class Pointing:
    name: str  # such as 2001-06-21T12:57:32_PARKES_FB_1BIT
    beams: tuple[BeamFiles, ...]  # in order of beam number

    @property
    def files(self) -> list[str]:
        return [name for beam in self.beams for name in beam]


def group_pointings(headers: Headers, preferred: Container[str] = ()) -> list[Pointing]:
    """Partition files into pointings, in order of time.

    Of two files of one feed, the one in `preferred` stays with the other beams.
    """
    names_by_instrument = defaultdict(list)
    pointings = []
    for name in sorted(headers, key=lambda name: (get_start_s(headers[name]), name)):
        if headers[name].start_day:
            names_by_instrument[_format_instrument(headers[name])].append(name)
        else:
            pointings.append(Pointing(f"undated_{hash_names(name)}", ((name,),)))
    for instrument, names in names_by_instrument.items():
        for beams in _group_simultaneous(_chain_consecutive(names, headers), headers):
            start = headers[beams[0][0]].start_utc
            title = f"{start:%Y-%m-%dT%H:%M:%S}_{instrument}".rstrip("_")
            beams.sort(key=lambda beam: (beam[0] not in preferred, beam))
            groups = _separate_repeated_feeds(beams, headers)
            for group in groups:
                group.sort(key=lambda beam: (headers[beam[0]].beam or 0, beam))
                suffix = f"_{hash_names(group[0][0])}" if len(groups) > 1 else ""
                pointings.append(Pointing(title + suffix, tuple(group)))
    return sorted(pointings, key=lambda pointing: pointing.name)


def get_start_s(header: Header) -> float:
    """The start time in seconds from MJD 0."""
    return header.start_day * SECONDS_PER_DAY + header.start_s


def _format_instrument(header: Header) -> str:
    return "_".join(re.findall(r"[A-Z0-9]+", f"{header.telescope} {header.backend}".upper()))


def _chain_consecutive(names: list[str], headers: Headers) -> Iterator[BeamFiles]:
    """Link each file to the one that continues it. `names` are in order of time."""
    starts_s = [get_start_s(headers[name]) for name in names]
    chained = set()

    def find_successor(name: str) -> str | None:
        header, layout = headers[name], _get_layout(name)
        end_s = get_start_s(header) + header.duration_s
        margin_s = min(START_TOLERANCE_S, header.duration_s / 2)
        first = bisect_left(starts_s, end_s - margin_s)
        last = bisect_right(starts_s, end_s + margin_s)
        found = [
            n for n in names[first:last] if n not in chained and is_continuation(header, headers[n])
        ]
        return min(found, key=lambda other: _get_layout(other) != layout, default=None)

    for start in names:
        chain = []
        name = None if start in chained else start
        while name is not None:
            chain.append(name)
            chained.add(name)
            name = find_successor(name)
        if chain:
            yield tuple(chain)


def _group_simultaneous(beams: Iterator[BeamFiles], headers: Headers) -> list[list[BeamFiles]]:
    groups: list[list[BeamFiles]] = []
    group_start_s = float("-inf")
    for beam in beams:
        start_s = get_start_s(headers[beam[0]])
        if start_s - group_start_s > START_TOLERANCE_S:
            group_start_s = start_s
            groups.append([])
        groups[-1].append(beam)
    return groups


def _separate_repeated_feeds(beams: list[BeamFiles], headers: Headers) -> list[list[BeamFiles]]:
    """Split simultaneous beams into groups in which no feed occurs twice.

    A modified copy or another band of one feed is not a second beam: coincidence would count
    its bursts twice.
    """
    feeds = {beam: _get_feed(headers[beam[0]], beam[0]) for beam in beams}
    if len(set(feeds.values())) == len(beams):
        return [beams]
    counts: Counter[Hashable] = Counter()
    subsets = defaultdict(list)
    for beam, feed in feeds.items():
        header, layout = headers[beam[0]], _get_layout(beam[0])
        setup = header.nchan, round(header.ref_freq_mhz, 3), header.tsamp_s, header.nbits
        key = setup, header.is_simulated, layout
        counts[key, feed] += 1
        subsets[*key, counts[key, feed]].append(beam)
    # Subsets of one setup with no feed in common are one recording in several directories.
    groups: dict[Hashable, list[list[BeamFiles]]] = defaultdict(list)
    for (setup, is_simulated, *_), subset in subsets.items():
        subset_feeds = {feeds[beam] for beam in subset}
        for group in groups[setup, is_simulated]:
            if subset_feeds.isdisjoint(feeds[beam] for beam in group):
                group += subset
                break
        else:
            groups[setup, is_simulated].append(subset)
    return [group for same_setup in groups.values() for group in same_setup]


def _get_feed(header: Header, name: str) -> Hashable:
    if header.beam is not None:
        return header.beam
    return name if header.ra_deg is None else (header.ra_deg, header.dec_deg)


def _get_layout(name: str) -> tuple[PurePosixPath, str]:
    """A file's directory and extension, which the files of one copy of a recording share."""
    path = PurePosixPath(name)
    return path.parent, path.suffix.lower()
