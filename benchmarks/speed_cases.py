"""The beams that `search_speed` times: each backend's noise, RFI, and periodic signals."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import reprocess.simulate
from reprocess.core.atomic import write_atomically
from reprocess.core.dispersion import compute_delay_s, compute_smearing_s
from reprocess.core.header import Header
from reprocess.formats.observation import Observation
from reprocess.formats.psrfits_writer import write_psrfits
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, compute_dm_for_sweep, draw_log_uniform
from reprocess.simulate.inject import InjectedObservation
from reprocess.simulate.interference import HEAVY, NONE, Interference, draw_rfi
from reprocess.simulate.noise import NoiseObservation, simulate

VELA_PERIOD_S, VELA_DM = 0.0893, 68.0


@dataclass(frozen=True, eq=False)
class SquareWave:
    """An emitter of rectangular pulses with zero mean, as after a high-pass filter."""

    spectrum: np.ndarray
    period: float  # in samples, as are `width` and `delay`
    width: float
    delay: float
    span: tuple[float, float] = (-np.inf, np.inf)

    def render_series(self, start: int, count: int) -> np.ndarray:
        turns = (np.arange(start, start + count + 1) - self.delay) / self.period
        whole = np.floor(turns)
        area = whole * self.width + np.minimum((turns - whole) * self.period, self.width)
        return (np.diff(area) - self.width / self.period).astype(np.float32)


@dataclass(frozen=True)
class PeriodicSignal:
    period_s: float
    width_s: float
    height: float  # in σ of one sample, before smearing and the digitiser
    dm: float = 0.0

    def build_emitters(self, header: Header, phase: float) -> tuple[SquareWave, ...]:
        """One for each channel, or one for all if there is no dispersion."""
        spectra = np.eye(header.nchan) if self.dm else np.ones((1, header.nchan))
        delays_s = compute_delay_s(self.dm, header.freqs_mhz, header.ref_freq_mhz)
        smearings_s = compute_smearing_s(self.dm, header.freqs_mhz, header.channel_width_mhz)
        widths_s = np.hypot(self.width_s, smearings_s)
        return tuple(
            SquareWave(
                spectrum * self.height * self.width_s / width_s,
                *np.array([self.period_s, width_s, delay_s + phase * self.period_s])
                / header.tsamp_s,
            )
            for spectrum, width_s, delay_s in zip(spectra, widths_s, delays_s, strict=False)
        )


def draw_slow_pulsar(header: Header, rng: np.random.Generator) -> list[Burst]:
    """Two pulses a second, of S/N 10 to 100."""
    times_s = np.arange(0.1, header.duration_s, 0.5)
    return [Burst(time_s, 70.0, 3.0, draw_log_uniform(rng, 10, 100)) for time_s in times_s]


def draw_vela(header: Header, rng: np.random.Generator) -> list[Burst]:
    """Pulses of S/N 35, with a scatter of 15%."""
    times_s = np.arange(rng.uniform(0, VELA_PERIOD_S), header.duration_s, VELA_PERIOD_S)
    return [Burst(time_s, VELA_DM, 5.0, 35 * rng.lognormal(0, 0.15)) for time_s in times_s]


@dataclass(frozen=True)
class Case:
    header: Header
    interference: Interference = NONE
    draw_pulses: Callable[[Header, np.random.Generator], list[Burst]] = lambda *_: []
    periodic: PeriodicSignal | None = None

    def simulate_beam(self, header: Header, seed: int) -> Observation:
        rng = np.random.default_rng(seed)
        bursts = [create_test_burst(header), *self.draw_pulses(header, rng)]
        if self.periodic is None:
            return simulate(header, seed, self.interference, bursts)
        rfi = draw_rfi(self.interference, header, rng)
        emitters = rfi.emitters + self.periodic.build_emitters(header, rng.uniform())
        noise = NoiseObservation(header, seed, replace(rfi, emitters=emitters))
        return InjectedObservation(noise, bursts, seed)


SURVEY = backends.survey()
CASES = {
    "survey": Case(SURVEY),
    "heavy-rfi": Case(SURVEY, HEAVY),
    "htru": Case(backends.htru()),
    "vela": Case(SURVEY, draw_pulses=draw_vela),
    "impulses": Case(SURVEY, periodic=PeriodicSignal(0.01, 5e-4, 2.0)),  # S/N about 15 each
    "millisecond-pulsar": Case(SURVEY, periodic=PeriodicSignal(5.757e-3, 5e-4, 1.1, 20.0)),  # 8
    "noise-diode": Case(SURVEY, periodic=PeriodicSignal(1 / 11.123, 0.5 / 11.123, 1.0)),
    "slow-pulsar": Case(SURVEY, draw_pulses=draw_slow_pulsar),
    "htru-heavy-rfi": Case(backends.htru(), HEAVY),
    "survey-125us": Case(backends.survey(tsamp_s=125e-6)),
    "survey-1ms": Case(backends.survey(tsamp_s=1e-3)),
    "8bit-336ch": Case(backends.askap()),
    "4pol-3328ch": Case(backends.wideband()),
}


def create_test_burst(header: Header) -> Burst:
    """One burst in every beam, to show that what was timed still finds it."""
    dm = min(500.0, compute_dm_for_sweep(header, header.duration_s / 3))
    return Burst(header.duration_s / 3, dm, 3.0, 15.0)


def get_case_file(directory: Path, name: str, sample_count: int, seed: int) -> Path:
    """A case's PSRFITS file, simulated once for each state of the simulator's code."""
    sources = [Path(__file__), *sorted(Path(reprocess.simulate.__path__[0]).glob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    path = directory / f"{name}_{sample_count}_{seed}_{digest}.sf"
    if not path.exists():
        for stale in directory.glob(f"{name}_{sample_count}_*.sf"):
            stale.unlink()
        header = replace(CASES[name].header, n_samples=sample_count)
        with write_atomically(path) as temporary_path:
            write_psrfits(temporary_path, CASES[name].simulate_beam(header, seed))
    return path
