"""Say of each export whether the secrets that it is given reach no site, only hardened ones, or one that remains."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from vectbin.analysis.domain.labels import either, union
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.causes import Causes
from vectbin.analysis.taint.findings import Analysis
from vectbin.report.groups import is_left
from vectbin.results.model import CONCERNS, Concern, Export, Report, Site
from vectbin.support.graphs import settle
from vectbin.support.grouping import grouped


class _Reach(NamedTuple):
    """The labels of a function that reach some sites, in it or in its callees."""

    labels: int
    is_certain: bool
    """Whether it leads to one whose secret was not traced, and which so counts for every caller."""


def with_exports(report: Report, analysis: Analysis) -> Report:
    """A waived site is not among the report's, and so does not count."""
    program, secrets, causes = analysis.summarizer.program, analysis.secrets, Causes(analysis)
    left = [site for site in report.sites if is_left(report, site)]
    lost = {site.address for site in left if site.concern == "not followed" and site.kind in ("call", "unanalysed")}
    shown = _reaching(analysis, [site for site in left if site.address not in lost])
    calls = [site for site in left if site.address in lost]
    for site in [site for site in calls if site.address in analysis.callbacks]:
        calls += [replace(site, function=program.name(x.function), address=at) for at, x in analysis.callbacks.items()]
    unfollowed = _reaching(analysis, calls)
    hardened = _reaching(analysis, [site for site in report.sites if not is_left(report, site)])
    summaries = {summary.function.address: summary for summary in secrets.entries}

    def export(address: int) -> Export:
        name, summary = program.name(address), summaries.get(address)
        if summary is None:
            return Export(name, "leaking", "not followed")
        secret = secrets.entries[summary] | summary.labels.unidentified & secrets.labels[summary]

        def reaches(reach: _Reach) -> bool:
            return bool(reach.labels & secret) or reach.is_certain

        concerns: list[Concern | None] = [causes.worst(summary, shown[summary].labels & secret)]
        concerns += ["data" if shown[summary].is_certain else None]
        concerns += ["not followed" if reaches(unfollowed[summary]) else None]
        if concern := min(filter(None, concerns), key=CONCERNS.index, default=None):
            return Export(name, "leaking", concern)
        return Export(name, "hardened" if reaches(hardened[summary]) else "clean")

    analysed = program.exports.intersection(analysis.entries)  # another file's may lead to this one's sites
    return replace(report, exports=tuple(sorted(map(export, analysed), key=lambda export: export.name)))


def _reaching(analysis: Analysis, sites: Collection[Site]) -> dict[Summary, _Reach]:
    traced = {x.address for x in analysis.findings if x.witness and x.channel != "unanalysed"}
    traced |= analysis.callbacks.keys()
    by_function = grouped(sites, lambda site: site.function)
    found = dict.fromkeys(reversed(callers_first(analysis.secrets.entries)), _Reach(0, False))

    def reach(summary: Summary) -> _Reach:
        own, calls = {site.address for site in by_function.get(summary.function.name, ())}, summary.all_calls
        observed = analysis.secrets.observed(summary).items() if own else ()
        labels = union(shown for (at, _), shown in observed if at in own)
        for call in calls:
            reaches = found[call.callee].labels
            labels |= union(mine for bit, mine in call.passed.items() if bit & reaches) if reaches else 0
        return _Reach(either(labels), bool(own - traced) or any(found[call.callee].is_certain for call in calls))

    return settle(found, found, reach)
