"""Draws a figure: one panel for each kind of access and width."""

from itertools import product
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tools.benchmark.plot import COLOURS, save
from tools.microbenchmark.claims import FAMILIES, Times, baseline, overhead, single
from tools.microbenchmark.page import TITLES
from tools.microbenchmark.points import COUNTS, OPERATIONS, SERIES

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
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    save(figure, f"{TITLES[number]} on {machine}", path)
