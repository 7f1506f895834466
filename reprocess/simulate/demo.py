"""SIM-DEMO: three short pointings of the 13-beam receiver, with known contents."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reprocess.core.atomic import write_atomically
from reprocess.core.header import Header
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.interference import HEAVY, MILD, Interference
from reprocess.simulate.noise import simulate

DURATION_S = 20.48
FIELD_DEG = (62.0, -38.0)  # far from the Galactic plane, and from any known source
PULSAR_DEG = (251.2053, -45.9860)  # PSR J1644-4559
PULSAR_PERIOD_S = 0.45506
PULSAR_DM = 478.8
FRB_DEG = (61.829, -38.629)  # between beams 6, 13 and 7, which each receive about 1% of its fluence
MIN_LISTED_SNR = 7.0  # the default snr_min


@dataclass(frozen=True)
class DemoPulse:
    kind: str
    beam: int | None  # None: every beam, through its response at the burst's position
    burst: Burst


@dataclass(frozen=True)
class DemoPointing:
    number: int
    day: int
    centre_deg: tuple[float, float]
    interference: Interference
    pulses: tuple[DemoPulse, ...]

    def get_file_name(self, beam: int) -> str:
        """The file name, with the beam in hexadecimal as in the multibeam surveys."""
        return f"SIM001_{self.number:03}{beam:X}1.sf"

    def build_headers(self) -> list[Header]:
        ra_deg, dec_deg = self.centre_deg
        centre = backends.survey(DURATION_S, start_day=self.day, ra_deg=ra_deg, dec_deg=dec_deg)
        return backends.multibeam(centre)

    def get_pulses(self, beam: int) -> list[DemoPulse]:
        return [pulse for pulse in self.pulses if pulse.beam in (beam, None)]

    def simulate_beams(self) -> Iterator[tuple[int, InjectedObservation]]:
        for beam, header in enumerate(self.build_headers(), 1):
            bursts = [pulse.burst for pulse in self.get_pulses(beam)]
            seed = 100 * self.number + beam
            yield beam, simulate(header, seed, self.interference, bursts, site_seed=self.number)


def build_pointings() -> list[DemoPointing]:
    frb = Burst(7.3, 742.0, 3.0, scattering_ms=2.0, fluence_jy_ms=280.0, position_deg=FRB_DEG)
    peryton = Burst(5.2, 385.0, 25.0, scintles=2.5)
    rng = np.random.default_rng(1)
    rotations_s = np.arange(0.3, DURATION_S - 1, PULSAR_PERIOD_S)
    pulse_snrs = rng.lognormal(np.log(3.5), 0.8, len(rotations_s))
    frb_pulses = (
        DemoPulse("FRB", None, frb),
        DemoPulse("repeater", 3, Burst(15.1, 311.0, 4.0, 15, band_mhz=(1360, 1520))),
    )
    peryton_pulses = (
        *(DemoPulse("peryton", n, replace(peryton, snr=rng.uniform(16, 24))) for n in range(1, 14)),
        DemoPulse("repeater", 3, Burst(9.8, 311.0, 2.5, 18, band_mhz=(1230, 1420))),
        DemoPulse("repeater", 3, Burst(16.4, 311.0, 3.0, 13)),
    )
    pulsar_pulses = tuple(
        DemoPulse("pulsar", 1, Burst(time_s, PULSAR_DM, 7.0, snr, 3.0, spectral_index=-2.0))
        for time_s, snr in zip(rotations_s, pulse_snrs, strict=True)
    )
    heavy = replace(HEAVY, dropped_per_minute=0, padded_per_minute=0, perytons_per_minute=0)
    return [
        DemoPointing(1, 52050, FIELD_DEG, MILD, frb_pulses),
        DemoPointing(2, 52081, FIELD_DEG, heavy, peryton_pulses),
        DemoPointing(3, 52082, PULSAR_DEG, MILD, pulsar_pulses),
    ]


def list_pulses() -> Iterator[tuple[str, DemoPulse, Header, float]]:
    """(file name, pulse, header, ideal S/N). The FRB is listed where it is detectable."""
    for pointing in build_pointings():
        for beam, observation in pointing.simulate_beams():
            for pulse, snr in zip(pointing.get_pulses(beam), observation.snr_ideal, strict=True):
                if pulse.beam or snr >= MIN_LISTED_SNR:
                    yield pointing.get_file_name(beam), pulse, observation.header, snr


def write_demo(directory: Path) -> list[Path]:
    """Write the demo files that are missing from `directory`, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    written = []
    for pointing in build_pointings():
        for beam, observation in pointing.simulate_beams():
            path = directory / pointing.get_file_name(beam)
            if path.exists():
                continue
            with write_atomically(path) as staged:
                write_psrfits(staged, observation)
            written.append(path)
    return written
