"""The benchmark's plot, and how both benchmarks save theirs."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from tools.benchmark.bench import OLDER, ORIGINAL, VARIANTS
from tools.benchmark.results import Results

COLOURS = {"auto": "#009e73", "packed": "#0072b2", "gather": "#d55e00"}
_OLDER_COLOURS = {"avx2": "#cc79a7", "sse2": "#e69f00"}


def save(figure: Figure, title: str, path: Path) -> None:
    figure.suptitle(title, parse_math=False)
    # Text stays text, and the same figures give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "vectbin"}):
        figure.savefig(path, format="svg", metadata={"Date": None})


def plot_ciphers(results: Results, path: Path) -> None:
    ciphers = results.ciphers
    figure = Figure(figsize=(9, 2 + 0.28 * len(ciphers)), layout="constrained")
    axes = figure.subplots()
    for variant, options in (VARIANTS | OLDER).items():
        points = [(ratio, row) for row, cipher in enumerate(ciphers) if (ratio := cipher.ratio(variant))]
        spreads = [ratio * ciphers[row].timings[variant].spread for ratio, row in points]
        colour = _OLDER_COLOURS.get(variant) or COLOURS[options.strategy]
        axes.errorbar(
            [ratio for ratio, _ in points],
            [row for _, row in points],
            xerr=[[0.0] * len(points), spreads],
            fmt="D" if options.strategy == "auto" else "o",
            color=colour,
            markerfacecolor=colour if options.batch else "none",
            label=variant,
        )
    limits = {
        row: cipher.limit.lines * results.line_ns / cipher.timings[ORIGINAL].best
        for row, cipher in enumerate(ciphers)
        if cipher.limit
    }
    axes.plot(list(limits.values()), list(limits), "k|", markersize=12, label="load limit")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="time over the original's", ylim=(len(ciphers) - 0.5, -0.5))
    axes.set_yticks(range(len(ciphers)), [f"{cipher.library} {cipher.name}" for cipher in ciphers])
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    save(figure, f"Hardened ciphers on {results.machine}", path)
