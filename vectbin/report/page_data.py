"""The functions and sites of the HTML page, as compact JSON for its script."""

from vectbin.report import headlines
from vectbin.report.groups import CATEGORIES, by_function, by_root_cause, is_left, obstacle_of, rank, root_of
from vectbin.report.kinds import KINDS
from vectbin.report.listings import Excerpt, Listings
from vectbin.results.model import Report, Site, SourceLine, Step
from vectbin.support.text import printable


class _Strings:
    """Numbers each text once, since thousands of sites share their reasons and instructions."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def __call__(self, text: str | None) -> int:
        return self.numbers.setdefault(text or "", len(self.numbers))

    def source(self, source: SourceLine | None) -> int:
        return self(f"{source.file}:{source.line}" if source else "")

    def listing(self, listing: Excerpt) -> list[object]:
        """The first address, the distance to each instruction from the last and its text, and the bytes left out."""
        first = previous = listing.lines[0][0] if listing.lines else 0
        lines = []
        for address, text in listing.lines:
            lines += [address - previous, self(text)]
            previous = address
        return [first, lines, listing.omitted]


def page_data(report: Report, listings: Listings) -> dict[str, object]:
    """`page.js` names the members of each row."""
    string, groups = _Strings(), by_function(report)
    roots = {(root.name, root.concern): number for number, root in enumerate(by_root_cause(report))}
    steps: dict[Step, int] = {}
    copies: dict[Excerpt, int] = {}

    def row(number: int, site: Site) -> list[object]:
        remains = is_left(report, site)
        obstacle = obstacle_of(site) if remains else ""
        texts = (site.kind, site.instruction, site.secret, obstacle, site.method, site.reason, site.remedy)
        path = [steps.setdefault(step, len(steps)) for step in site.path]
        after = listings.of(site.file).after(groups[number].address, site.address) if site.method else ()
        return [
            *(number, roots[root_of(site)], site.address, int(remains), *map(string, (*texts, _reach(site)))),
            *([*map(string, site.policy_lines)], string.source(site.source), path),
            string.listing(listings.of(site.file).before(groups[number].address, site.address)),
            [[string(target), copies.setdefault(code, len(copies)), ranges] for target, code, ranges in after],
        ]

    return {
        "statuses": headlines.statuses(report),
        "onlyRemaining": report.rescan is not None,
        "kinds": {kind: title for kind, (title, _) in KINDS.items()},
        "categories": [headlines.CATEGORIES[category] for category in CATEGORIES],
        "functions": [[string(group.name), CATEGORIES.index(group.category)] for group in groups],
        "roots": [[string(name), concern or "not traced", rank(concern)] for name, concern in roots],
        "sites": [row(number, site) for number, group in enumerate(groups) for site in group.sites],
        "steps": [[string(s.function), s.address, string(s.instruction), string.source(s.source)] for s in steps],
        "copies": [string.listing(listing) for listing in copies],
        "strings": [printable(text) for text in string.numbers],
    }


def _reach(site: Site) -> str:
    if (extent := site.extent) is None:
        return f"a {site.bound} bound" if site.bound else ""
    size = extent.length or extent.size
    shape = f"{size} bytes at {extent.base}, {extent.element} at a time with a stride of {extent.stride}"
    return f"{shape}; {extent.evidence}" + f"; {site.layout}" * bool(site.layout)
