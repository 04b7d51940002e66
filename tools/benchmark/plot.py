"""What the plots have in common."""

from pathlib import Path

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

COLOURS = {"auto": "#009e73", "packed": "#0072b2", "gather": "#d55e00", "avx2": "#cc79a7", "sse2": "#e69f00"}


def label_ratios(axis: Axis) -> None:
    """Mark a logarithmic axis at 1, 2, 5, 10 and so on."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def save(figure: Figure, title: str, path: Path) -> None:
    """Add the title, and the legend of the first panel."""
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title, parse_math=False)
    # Text stays text, and the same figures give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "vectbin"}):
        figure.savefig(path, format="svg", metadata={"Date": None})
