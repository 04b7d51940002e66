"""The microbenchmark's results in Markdown."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tools.benchmark.microbenchmark.build import BASELINES
from tools.benchmark.microbenchmark.claims import CLAIMS, Times, overhead
from tools.benchmark.microbenchmark.points import Point, of_figures
from tools.benchmark.page import table
from tools.benchmark.variants import VARIANTS

MAX_BYTES_A_SITE = 4096
TITLES = {15: "Overhead by array size", 16: "Overhead by number of accesses"}
_EXAMPLES = 4
_GAP = "sites remain"
_FOOTNOTE = "A star marks where vectbin took another strategy than the one asked for. Claims and plots leave it out."
_POINT = ["Access", "Type", "Elements", "Accesses"]

Sizes = Mapping[str, Mapping[Point, int]]
Substituted = Collection[tuple[Point, str]]


def as_asked(times: Times, substituted: Substituted) -> Times:
    return {point: {x: row[x] for x in row if (point, x) not in substituted} for point, row in times.items()}


def oversized(sizes: Sizes) -> list[str]:
    return [
        f"{point.name} takes {size} bytes a site under '{variant}'"
        for variant, by_point in sizes.items()
        for point, size in by_point.items()
        if size > MAX_BYTES_A_SITE
    ]


def size_section(sizes: Sizes, points: Sequence[Point], substituted: Substituted) -> Iterator[str]:
    yield from ("## Code size", "", f"Bytes of each function's copy, over its sites; at most {MAX_BYTES_A_SITE}.", "")
    rows = (
        [*_cells(point), *(f"{sizes[x].get(point, _GAP)}{'*' * ((point, x) in substituted)}" for x in sizes)]
        for point in points
    )
    yield from table([*_POINT, *sizes], rows, 2)
    yield from ("", _FOOTNOTE) if substituted else ()


def figure_section(figure: int, times: Times, substituted: Substituted, judged: bool) -> Iterator[str]:
    points = of_figures([figure])
    variants = [*BASELINES, *VARIANTS]
    yield from (f"## Figure {figure}: {TITLES[figure].lower()}", "", f"![{TITLES[figure]}](figure-{figure}.svg)", "")
    yield from ("Time over the original's. The spread is the most that a median round lies above its best.", "")
    rows = (
        [
            *_cells(point),
            *(_overhead(times, point, variant) + "*" * ((point, variant) in substituted) for variant in variants),
            f"{max(timing.spread for timing in times[point].values()):.0%}",
        ]
        for point in points
    )
    yield from table([*_POINT, *variants, "Spread"], rows, 2)
    yield from ("", _FOOTNOTE, "") if substituted else ("",)
    claims = []
    for claim in CLAIMS[figure](as_asked(times, substituted)):
        against = [case for case, agrees in claim.cases.items() if not agrees]
        examples = "; ".join(against[:_EXAMPLES] + ["..."] * (len(against) > _EXAMPLES))
        share = f"{len(claim.cases) - len(against)} of {len(claim.cases)}"
        claims.append([claim.statement, claim.outcome if judged else "not judged", share, examples])
    yield from table(["The paper's claim", "This CPU", "Cases that agree", "Those that do not"], claims, 4)


def _overhead(times: Times, point: Point, variant: str) -> str:
    return f"{overhead(times, point, variant):.1f}" if variant in times[point] else _GAP


def _cells(point: Point) -> list[str]:
    return [point.operation, f"int{point.bits}", str(point.elements), str(point.accesses)]
