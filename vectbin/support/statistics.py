"""The time that each stage and pass takes, and what it counts. `-v` shows them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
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
    def stage(self, name: str, passes: Sequence[str] = ()) -> Iterator[Counter[str]]:
        """The same for a stage of the pipeline. When it ends it is logged, with those of its `passes` that ran."""
        with self.measure(name) as counts:
            yield counts
        del counts["runs"]
        for each in filter(self._rows.__contains__, (name, *passes)):
            row = self._rows.pop(each)
            seconds, counted = row.pop(_TIME) / 1e9, ", ".join(f"{what} {n:,}" for what, n in row.items() if n)
            LOGGER.info(f"{'  ' * (each != name) + each:30}{seconds:8.2f} s  {counted}".rstrip())

    def add(self, other: "Statistics") -> None:
        """Those of a worker."""
        for name, row in other._rows.items():
            self._rows[name].update(row)
