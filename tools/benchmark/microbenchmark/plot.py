"""Draws a figure: one panel for each kind of access and width."""

from itertools import product
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from tools.benchmark.microbenchmark.claims import FAMILIES, Times, baseline, overhead, single
from tools.benchmark.microbenchmark.points import COUNTS, OPERATIONS, SERIES
from tools.benchmark.microbenchmark.tables import TITLES
from tools.benchmark.plot import COLOURS, label_ratios, save

_STYLES = {
    variant: (COLOURS[family], style)
    for family in FAMILIES
    for variant, style in ((baseline(family), "x:"), (single(family), "s--"), (family, "o-"))
} | {"auto": (COLOURS["auto"], "D-")}


def plot_figure(number: int, times: Times, machine: str, path: Path) -> None:
    figure = Figure(figsize=(11, 8), layout="constrained")
    by_size = number == 15
    for axes, (operation, bits) in zip(figure.subplots(2, 2).flat, product(OPERATIONS, COUNTS), strict=True):
        points = SERIES[number](operation, bits)
        across = [point.elements if by_size else point.accesses for point in points]
        for variant, (colour, style) in _STYLES.items():
            values = [overhead(times, point, variant) for point in points]
            axes.plot(across, values, style, color=colour, markersize=4, label=variant)
        fixed = f"{points[0].accesses} accesses" if by_size else f"{points[0].elements} elements"
        axes.set(title=f"{operation}s of int{bits}, {fixed}", ylabel="time over the original's", yscale="log")
        axes.set(xlabel="elements" if by_size else "accesses", xscale="log" if by_size else "linear")
        axes.set_xticks(across, [str(x) for x in across])
        axes.xaxis.set_minor_formatter(NullFormatter())
        label_ratios(axes.yaxis)
        axes.grid(alpha=0.3)
    save(figure, f"{TITLES[number]} on {machine}", path)
