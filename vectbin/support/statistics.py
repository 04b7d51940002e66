"""The time that each stage and pass takes, and what it counts. `-v` shows them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter_ns

LOGGER = logging.getLogger("vectbin.passes")
"""It gets a line for each at the level INFO."""
_TIME = "nanoseconds"


class Statistics:
    def __init__(self) -> None:
        self._rows: dict[str, Counter[str]] = defaultdict(Counter)

    @contextmanager
    def measure(self, name: str) -> Iterator[Counter[str]]:
        """One run, with the counts to add to."""
        row, start = self._rows[name], perf_counter_ns()
        row["runs"] += 1
        try:
            yield row
        finally:
            row[_TIME] += perf_counter_ns() - start

    @contextmanager
    def stage(self, name: str) -> Iterator[Counter[str]]:
        """The same for a stage of the pipeline. When it ends it is logged, with the passes that ran in it."""
        with self.measure(name) as counts:
            yield counts
        for each, row in self._rows.items():
            is_pass, seconds = each != name, row.pop(_TIME) / 1e9
            counted = ", ".join(
                f"{what} {count:,}" for what, count in row.items() if count and (is_pass or what != "runs")
            )
            LOGGER.info("%-30s%8.2f s  %s", "  " * is_pass + each, seconds, counted)
        self._rows.clear()

    def add(self, other: "Statistics") -> None:
        """Those of a worker."""
        for name, row in other._rows.items():
            self._rows[name].update(row)
