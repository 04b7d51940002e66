"""Draws each cipher's slowdowns and load limit."""

from pathlib import Path

from matplotlib.figure import Figure

from tools.benchmark.ciphers.results import Results
from tools.benchmark.plot import COLOURS, label_ratios, save
from tools.benchmark.variants import OLDER, VARIANTS


def plot_ciphers(results: Results, machine: str, path: Path) -> None:
    ciphers = results.ciphers
    figure = Figure(figsize=(9, 2 + 0.28 * len(ciphers)), layout="constrained")
    axes = figure.subplots()
    for variant, options in (VARIANTS | OLDER).items():
        points = [(ratio, row) for row, cipher in enumerate(ciphers) if (ratio := cipher.ratio(variant))]
        spreads = [ratio * ciphers[row].timings[variant].spread for ratio, row in points]
        colour = COLOURS[variant if variant in OLDER else options["strategy"]]
        axes.errorbar(
            [ratio for ratio, _ in points],
            [row for _, row in points],
            xerr=[[0.0] * len(points), spreads],
            fmt="D" if options["strategy"] == "auto" else "o",
            color=colour,
            markerfacecolor=colour if options["batch"] else "none",
            label=variant,
        )
    limits = {row: floor for row, cipher in enumerate(ciphers) if (floor := results.floor(cipher))}
    axes.plot(list(limits.values()), list(limits), "k|", markersize=12, label="load limit")
    axes.axvline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="time over the original's", ylim=(len(ciphers) - 0.5, -0.5))
    axes.set_yticks(range(len(ciphers)), [f"{cipher.library} {cipher.name}" for cipher in ciphers])
    label_ratios(axes.xaxis)
    axes.grid(alpha=0.3)
    save(figure, f"Hardened ciphers on {machine}", path)
