"""The six array programs of VeCT's Table 1, against the paper's figures and their load limits."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from itertools import product
from math import ceil
from pathlib import Path
from typing import NamedTuple

from tools.benchmark import arguments
from tools.benchmark.harness import Hardened, Hardening, Harness, Subject
from tools.benchmark.page import Goal, number, table
from tools.benchmark.variants import OLDER, ORIGINAL, VARIANTS
from tools.corpus.model import Compiled, Target
from vectbin.ir.x86 import LINE

_HERE = Path(__file__).parent
LIBRARY = Target("arrays", "libarrays.so", Compiled((_HERE / "programs.c",), ("gcc", "-O2")), _HERE / "arrays.c", ())
NODES = {1000: 32, 10000: 100}
"""For each number of elements, the nodes of a graph with about that many weights."""
_NEAR_LIMIT = 1.2
_ANY_HOST = "The first, in a large program"


def _lines(size: int) -> int:
    return ceil(size / LINE)


class Program(NamedTuple):
    figure: float
    """The better slowdown of its row in the paper."""
    swept: Callable[[int], int]
    """The lines that a call loads if each access at a secret index sweeps its array by itself."""
    secret: str = "arg0[:]"
    owned: str | None = None
    """The assertion that its caller's array needs, since the function does not write all of that."""


PROGRAMS = {
    "histogram": Program(13, lambda n: n * _lines(4 * n)),
    "permutation": Program(8.2, lambda n: n * _lines(4 * n), owned="arg1[0:4*arg2]"),
    "binsearch": Program(6.3, lambda n: n.bit_length() * _lines(4 * n), "arg0"),
    "rsort": Program(56, lambda n: 4 * n * (2 * _lines(1024) + _lines(4 * n))),
    "heappop": Program(6.2, lambda n: 3 * (n.bit_length() - 1) * _lines(4 * n), owned="arg0[0:4*arg1]"),
    "dijkstra": Program(17, lambda n: NODES[n] * (_lines(NODES[n]) + _lines(4 * NODES[n] ** 2))),
}


class Row(NamedTuple):
    program: str
    form: str
    size: int

    @property
    def subject(self) -> str:
        return f"{self.program}_{self.form}_{self.size}"

    @property
    def function(self) -> str:
        return f"{self.program}_{'given' if self.form == 'given' else self.size}"

    @property
    def owned(self) -> list[str]:
        place = PROGRAMS[self.program].owned
        return [f"{self.function}:{place}"] if place and self.form == "given" else []

    @property
    def secrets(self) -> list[str]:
        if (self.program, self.form) == ("heappop", "fixed"):
            return [f"fill_heap_{self.size}:arg0[:]"]
        return [f"{self.function}:{PROGRAMS[self.program].secret}"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS), help="default: all")
    parser.add_argument("--sizes", nargs="+", type=int, choices=NODES, default=list(NODES), help="default: all")
    arguments.add_rounds(parser, 3)
    arguments.add_jobs(parser)
    arguments.add_emulate(parser)


def run(options: Namespace, harness: Harness) -> bool:
    ways = {name: VARIANTS[name] | {"targets": ["avx512"]} for name in ("auto", "packed", "gather")}
    ways = (ways if harness.runs_avx512 else {}) | {"avx2": OLDER["avx2"]}
    rows = [Row(*each) for each in product(options.programs, ("fixed", "given"), options.sizes)]
    original = harness.workspace.original(LIBRARY)
    kin = [row._replace(size=size) for row in rows for size in NODES]  # they may read what the others leave behind
    named = {"secrets": [x for row in kin for x in row.secrets], "owned": [x for row in kin for x in row.owned]}
    files = harness.harden_all({way: Hardening(way, original, named | settings) for way, settings in ways.items()})
    line_ns = harness.time_of_line("avx512" if harness.runs_avx512 else "avx2")
    with harness.page("Array programs") as page:
        slowdowns, limits = {}, {}
        for row in rows:
            slowdowns[row], before = _measure(harness, row, original, files)
            limits[row] = PROGRAMS[row.program].swept(row.size) * line_ns / before
        page.add(["Time over the original's. A dash means that sites remain."])
        cells = ([*_names(row), *map(number, slowdowns[row].values()), number(limits[row])] for row in rows)
        page.add(table(["Program", "Arrays", "Elements", *ways, _ANY_HOST, "Load limit"], cells, 2))
        best = next(iter(ways))
        goals = (_goal(row, slowdowns[row][best], limits[row]) for row in rows if row.size == min(NODES))
        if not harness.runs_avx512:
            page.add(["This CPU lacks AVX-512, so the limits and the targets are for AVX2."])
        return page.judge(list(goals))


def _measure(
    harness: Harness, row: Row, original: Path, files: dict[str, Hardened]
) -> tuple[dict[str, float | None], float]:
    """The slowdown of each file in which no site of the program remains, and the original's time."""
    driver, large = harness.workspace.untraced_driver(LIBRARY), harness.workspace.driver(LIBRARY)
    whole = {way: x.file for way, x in files.items() if all(row.function != y.function for y in x.report.remaining)}
    harness.check(driver, original, whole, [f"answer:{row.subject}:{key}:" for key in ("01", "02")])
    subjects = {way: Subject(driver, file, row.subject) for way, file in {ORIGINAL: original, **whole}.items()}
    if first := whole.get(next(iter(files))):
        subjects[_ANY_HOST] = Subject(large, first, row.subject)
    times = harness.time(subjects)
    before = times[ORIGINAL].best
    return {way: times[way].best / before if way in times else None for way in (*files, _ANY_HOST)}, before


def _names(row: Row) -> Sequence[str]:
    arrays = "its own" if row.form == "fixed" else "the caller's" + ", `--owned`" * bool(row.owned)
    return row.program, arrays, f"{row.size:,}"


def _goal(row: Row, slowdown: float | None, limit: float) -> Goal:
    """Where the limit is above the paper's figure, the goal is to come near that."""
    program, arrays, _ = _names(row)
    figure = PROGRAMS[program].figure
    return Goal(f"{program}, {arrays}", slowdown, round(_NEAR_LIMIT * limit) if limit > figure else figure)
