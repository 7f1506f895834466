from dataclasses import replace

import numpy as np
import pytest

from reprocess.core.dispersion import compute_delay_s
from reprocess.formats.files import open_observation
from reprocess.formats.memory import InMemoryObservation
from reprocess.formats.samples import pack
from reprocess.inference.saliency.maps import compute_saliency, compute_stored_saliency
from reprocess.inference.saliency.sweep_view import cut_view
from reprocess.preprocess.pyramid import Pyramid
from reprocess.simulate import backends
from reprocess.simulate.burst import Burst, compute_sweep_s
from reprocess.simulate.interference import Interference
from reprocess.simulate.noise import simulate

BACKENDS = {
    "survey": (backends.survey(2), 400),
    "48 channels": (backends.filterbank(2, 1500, -6, 48, 5e-4, 4), 200),
    "askap": (backends.askap(3), 700),
    "htru": (backends.htru(1.6, tsamp_s=256e-6), 600),
    "wideband": (backends.wideband(1.6, npol=1, intensity_pols=(0,), tsamp_s=1e-3), 90),
}


@pytest.fixture(scope="module", params=BACKENDS)
def simulation(request, trigger):
    header, dm = BACKENDS[request.param]
    burst = Burst(0.4, dm, 2.0, 25.0)
    event = trigger(0.4, dm, 1e3 * burst.compute_recorded_width_s(header), 25.0)
    return Pyramid(simulate(header, 1, bursts=[burst])), burst, event


def test_the_fit_recovers_the_burst(simulation, model):
    pyramid, burst, event = simulation
    (fit,) = compute_saliency(pyramid, event, model)
    assert abs(fit.dm - burst.dm) < min(3 * fit.dm_err, 0.02 * burst.dm)
    assert abs(fit.time_s) < event["width_ms"][0] / 1000
    assert fit.snr == pytest.approx(burst.snr, rel=0.15)
    assert sum(array.nbytes for array in fit.arrays.values()) < 60_000


@pytest.mark.parametrize("factor", [0.8, 1.2])
def test_a_wrong_trigger_does_not_move_the_dm(simulation, model, factor):
    pyramid, burst, event = simulation
    wrong = event.copy()
    wrong["dm"] *= factor
    assert compute_saliency(pyramid, wrong, model)[0].dm == pytest.approx(burst.dm, rel=0.02)


def test_a_stored_view_gives_the_same_fit(simulation, model):
    pyramid, _, event = simulation
    (fit,) = compute_saliency(pyramid, event, model)
    again = compute_stored_saliency(
        {k: v for k, v in fit.arrays.items() if "saliency" not in k}, model
    )
    assert (again.dm, again.snr) == pytest.approx((fit.dm, fit.snr))
    assert np.array_equal(again.arrays["saliency"], fit.arrays["saliency"])


def test_the_raw_picture_holds_the_whole_sweep(simulation, model):
    pyramid, burst, event = simulation
    left_s, right_s, *_ = compute_saliency(pyramid, event, model)[0].arrays["raw_axes"]
    assert left_s < 0 < compute_sweep_s(pyramid.header, burst.dm) < right_s


def test_the_map_sums_to_the_change_in_output(simulation, model):
    image = cut_view(simulation[0], simulation[2][0]).image
    blank, seen = model.sweep.score(np.stack([0 * image, image]))
    assert model.sweep.compute_integrated_gradients(image).sum() == pytest.approx(
        seen - blank, rel=1e-3
    )


def test_one_pass_equals_the_integral(model):
    image = np.random.default_rng(0).standard_normal((96, 256), np.float32)
    by_steps = model.sweep.integrate_gradients_by_steps(image)
    at_once = model.sweep.compute_integrated_gradients(image)
    assert np.linalg.norm(at_once - by_steps) < 0.01 * np.linalg.norm(by_steps)


def test_noise_has_a_sharp_map_but_no_significance_and_no_favoured_dm(model, trigger):
    pyramid = Pyramid(simulate(backends.survey(14), 2, Interference(impulses_per_minute=60)))
    events = np.concatenate([trigger(t, 100, 3) for t in np.linspace(1, 13, 40)])
    fits = compute_saliency(pyramid, events, model)
    assert max(fit.snr for fit in fits) < 7 < np.median([fit.snr_map for fit in fits])
    assert np.mean([abs(fit.dm - 100) < 5 for fit in fits]) < 0.2


def test_a_bright_impulse_across_the_track_changes_little(model, trigger):
    header = backends.survey(1, 1e-3, nbits=32, backend="")
    times_s = np.arange(header.n_samples)[:, None] * header.tsamp_s
    pulse = np.exp(
        -0.5 * ((times_s - 0.5 - compute_delay_s(80, header.freqs_mhz, 1516.5)) / 1.3e-3) ** 2
    )
    noise = np.random.default_rng(3).standard_normal(pulse.shape)
    burst = pulse * 15 / np.linalg.norm(pulse)
    impulse = 8 * (abs(times_s - 0.535) < 1.5e-3) * (1 + 0.4 * np.sin(np.arange(96) / 9))

    def fit(power):
        observation = InMemoryObservation(
            header, pack((20 + power[:, None]).astype(np.float32), header)
        )
        return compute_saliency(Pyramid(observation), trigger(0.5, 80, 3, 15), model)[0]

    assert fit(noise + burst + impulse).dm == pytest.approx(80, abs=2)
    assert fit(noise + burst + impulse).snr == pytest.approx(fit(noise + burst).snr, rel=0.1)
    assert fit(noise + impulse).snr < 7


@pytest.mark.parametrize("time_s", [0.005, 1.7])
def test_bursts_at_the_ends_of_a_file(model, trigger, time_s):
    pyramid = Pyramid(simulate(backends.survey(2), 4, bursts=[Burst(time_s, 300, 3, 20)]))
    (fit,) = compute_saliency(pyramid, trigger(time_s, 300, 4, 20), model)
    assert fit.dm == pytest.approx(300, rel=0.02)
    assert fit.snr == pytest.approx(20, rel=0.15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("nchan", [1, 8, 96])
def test_blank_data_gives_finite_values(model, trigger, nchan):
    header = replace(backends.askap(1), freqs_mhz=1465.0 - np.arange(nchan))
    blank = InMemoryObservation(header, np.zeros((header.n_samples, nchan), np.uint8))
    (fit,) = compute_saliency(Pyramid(blank), trigger(0.5, 100, 2), model)
    assert fit.snr == 0
    assert np.isfinite([fit.dm, fit.dm_err, fit.snr_map]).all()


@pytest.mark.parametrize("dm", [380, 475, 570])
def test_frb_180417(real_data, model, trigger, dm):
    pyramid = Pyramid(open_observation(real_data / "askap/28.fits"))
    (fit,) = compute_saliency(pyramid, trigger(2.028, dm, 2.5, 17), model)
    assert fit.dm == pytest.approx(475, rel=0.01)
    assert 15 < fit.snr < 21
