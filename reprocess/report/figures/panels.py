"""What each panel of a candidate shows. Matplotlib and the web pages both draw from this."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from reprocess.catalog.storage.encoding.pictures import Pictures
from reprocess.core.dispersion import compute_delay_s
from reprocess.inference.classifier.inputs import add_display_arrays
from reprocess.inference.saliency.sweep_view import STEPS_PER_SIGMA, View
from reprocess.inference.saliency.zhang_network import SMOOTHING_PIXELS
from reprocess.report.candidate import Row
from reprocess.report.figures.style import DM_LABEL, FREQ_LABEL, NOISE_RANGE_SIGMA

DM_TRIAL_COUNT = 64  # makes the DM-time panel square
_GUIDE_OFFSET = 0.04  # of a panel's width

Line = tuple[np.ndarray, np.ndarray]  # times in ms, and y


@dataclass(frozen=True, eq=False)
class Panel:
    title: str
    time_ms: tuple[float, float]  # left and right edges, from the candidate's time
    y_label: str
    y_range: tuple[float, float]  # bottom and top edges
    image: np.ndarray | None = None  # 0 to 1, top row first
    colours: str = "viridis"  # a Matplotlib colour map
    line: Line | None = None
    guides: tuple[Line, ...] = ()  # dashed, over the image


def build_dedispersed_panels(
    row: Row, pictures: Pictures, trial_count: int = DM_TRIAL_COUNT
) -> tuple[Panel, Panel, Panel]:
    """The profile, the dedispersed spectrum and the DM-time plane."""
    arrays = add_display_arrays(pictures, row["dm"], trial_count)
    spectrum = _build_spectrum("Dedispersed", arrays["spectrum"], arrays["spectrum_axes"])

    profile = arrays["profile"]
    edges_ms = np.linspace(*spectrum.time_ms, len(profile) + 1)
    low, high = min(float(profile.min()), -3), max(float(profile.max()), 5)
    margin = 0.08 * (high - low)
    steps = (edges_ms.repeat(2)[1:-1], profile.repeat(2))

    plane = arrays["dm_time"][::-1]
    left_s, right_s, lowest_dm, highest_dm = arrays["dm_time_axes"].tolist()
    return (
        Panel(
            "Profile", spectrum.time_ms, "S/N per bin", (low - margin, high + margin), line=steps
        ),
        spectrum,
        Panel(
            "DM against time",
            (1000 * left_s, 1000 * right_s),
            DM_LABEL,
            (lowest_dm, highest_dm),
            _normalise(plane, -2, max(float(plane.max()), 5)),
        ),
    )


def build_raw_panel(row: Row, pictures: Pictures) -> Panel:
    """The data as recorded, where that is stored, and else as the sweep network saw it."""
    dm = row["dm"]
    if "raw" in pictures:
        panel = _build_spectrum(
            "Raw sweep", pictures["raw"] / STEPS_PER_SIGMA, pictures["raw_axes"]
        )
    else:
        image = View.from_arrays(pictures).image
        halved = image.reshape(len(image) // 2, 2, -1, 2).sum((1, 3)) / 2
        panel = _build_spectrum(
            _format_title("Raw sweep", pictures), halved, pictures["sweep_axes"]
        )
        dm -= pictures["sweep_dm"]
    return _add_guides(panel, 0, dm, row["ref_freq_mhz"])


def build_saliency_panel(pictures: Pictures) -> Panel:
    """The pixels that contribute to the burst score, with two guides along the fitted track."""
    support = gaussian_filter(pictures["saliency"].astype(np.float32), 0.7).clip(0)
    image = np.sqrt(support / (support.max() or 1))  # the faint parts of a track show too
    panel = _build_frequency_panel(
        _format_title("Saliency", pictures), image, pictures["sweep_axes"]
    )
    return _add_guides(
        replace(panel, colours="magma"),
        float(pictures["saliency_time_s"]),
        float(pictures["saliency_dm"] - pictures["sweep_dm"]),
        float(pictures["sweep_ref_mhz"]),
    )


def build_smoothed_panel(pictures: Pictures) -> Panel:
    smoothed = gaussian_filter(View.from_arrays(pictures).image, SMOOTHING_PIXELS, mode="constant")
    smoothed *= 2 * np.sqrt(np.pi) * SMOOTHING_PIXELS  # back to unit noise
    return _build_spectrum(_format_title("Smoothed", pictures), smoothed, pictures["sweep_axes"])


def build_zhang_panels(pictures: Pictures) -> tuple[Panel, Panel, Panel]:
    """The sweep network's view raw, smoothed and as a saliency map, after Zhang et al. (2020)."""
    image, axes = View.from_arrays(pictures).image, pictures["sweep_axes"]
    return (
        _build_spectrum(_format_title("Raw", pictures), image, axes),
        build_smoothed_panel(pictures),
        build_saliency_panel(pictures),
    )


def _add_guides(panel: Panel, time_s: float, dm: float, ref_freq_mhz: float) -> Panel:
    """A line on the track would hide the burst, so one runs along either side of it."""
    freqs_mhz = np.linspace(*panel.y_range, 32)
    track_ms = 1000 * (time_s + compute_delay_s(dm, freqs_mhz, ref_freq_mhz))
    offset_ms = _GUIDE_OFFSET * np.ptp(panel.time_ms)
    guides = tuple((track_ms + side * offset_ms, freqs_mhz) for side in (-1, 1))
    return replace(panel, guides=guides if np.isfinite(track_ms).all() else ())


def _format_title(title: str, pictures: Pictures) -> str:
    removed = float(pictures["sweep_dm"])
    return f"{title} (DM {removed:.1f} taken out)" if removed else title


def _build_spectrum(title: str, sigma: np.ndarray, axes: np.ndarray) -> Panel:
    low, high = NOISE_RANGE_SIGMA
    sigma = sigma.astype(np.float32)
    # Widen the scale for a bright burst, so that its structure shows.
    return _build_frequency_panel(
        title, _normalise(sigma, low, max(high, np.quantile(sigma, 0.998))), axes
    )


def _build_frequency_panel(title: str, image: np.ndarray, axes: np.ndarray) -> Panel:
    left_s, right_s, top_mhz, bottom_mhz = axes.tolist()
    return Panel(title, (1000 * left_s, 1000 * right_s), FREQ_LABEL, (bottom_mhz, top_mhz), image)


def _normalise(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((values - low) / (high - low)).clip(0, 1)
