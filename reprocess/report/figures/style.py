"""The style of all figures, independent of the user's matplotlibrc."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import NullFormatter

from reprocess.core.atomic import write_atomically
from reprocess.errors import ReprocessError

FORMATS = ("png", "pdf", "svg")
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
INK, GREY = "#1c2127", "#8a929c"
DM_LABEL, FREQ_LABEL = "DM (pc cm⁻³)", "Frequency (MHz)"
NOISE_RANGE_SIGMA = (-2.0, 4.0)  # of the colour scale of a dynamic spectrum

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a source's or a file's name is a dollar sign
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED]),
    "lines.linewidth": 1,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3
    "savefig.dpi": 200,
}


def check_format(path: Path) -> str:
    """The format that a figure's file name asks for."""
    suffix = path.suffix.lower().lstrip(".")
    if suffix not in FORMATS:
        raise ReprocessError(f"cannot draw into {path}: end its name in .png, .pdf or .svg")
    return suffix


class StyledFigure(Figure):
    """Keeps its style when it is saved later, and displays in a notebook without pyplot."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with _use_style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        self.savefig(content := BytesIO(), format="png", dpi=120)
        return content.getvalue()


@contextmanager
def open_figure(path: Path | None, width_in: float, height_in: float) -> Iterator[StyledFigure]:
    """A figure that is saved to `path`, if there is one, when the block ends without an error."""
    suffix = path and check_format(path)
    with _use_style():
        yield (figure := StyledFigure((width_in, height_in), layout="constrained"))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path.resolve()) as staged, staged.open("wb") as file:
            figure.savefig(file, format=suffix)


@contextmanager
def _use_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # a box shows instead
        yield


def use_plain_tick_labels(axis: Axis) -> None:
    """Label a logarithmic axis 1, 10, 100: Matplotlib's own labels need mathtext."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())
