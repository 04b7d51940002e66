"""The policy lines that would settle a remaining site."""

from dataclasses import replace

from vectbin.analysis.domain.labels import Source, either, positions
from vectbin.analysis.domain.place_names import by_value, spelled
from vectbin.analysis.domain.places import Place, lies_within, locate, touches
from vectbin.analysis.domain.roots import GLOBALS
from vectbin.analysis.interproc.summary import Obstacle, Summary
from vectbin.analysis.taint.advice import policy_line
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.driver.libraries import Libraries
from vectbin.results.model import Site

_MOST_PLACES = 8
_LARGEST_GLOBAL = 4096


class Remedies:
    def __init__(self, analysis: Analysis) -> None:
        self._secrets, self._policy = analysis.secrets, analysis.summarizer.policy
        self._libraries = Libraries(analysis.summarizer.program.image)
        self._first = {(finding.address, finding.channel) for finding in analysis.findings}
        self._origins: dict[tuple[Summary, int], frozenset[str] | None] = {}

    def added_to(self, site: Site, finding: Finding) -> Site:
        """Any one line will do. First come those that get the site hardened, and last the waiver."""
        if site.reason is None:
            return site
        lines = list(site.policy_lines)
        if finding.witness and finding.channel != "unanalysed":
            summary = finding.witness[0]
            if places := self._behind(summary, summary.observed[finding.address, finding.channel]):
                lines.append(policy_line("public", *sorted(places)))
        mark = "" if (finding.address, finding.channel) in self._first else "?"
        lines.append(policy_line("waive", f"{site.address:#x}{mark}: REASON"))
        by_default = f"if that is not secret, add to the policy: {lines[-2]}" if lines[1:] else None
        return replace(site, policy_lines=tuple(lines), remedy=site.remedy or self._library(finding) or by_default)

    def _library(self, finding: Finding) -> str | None:
        is_import = finding.obstacle is Obstacle.IMPORT and finding.note
        return self._libraries.remedy((finding.note or "").rpartition(" ")[2]) if is_import else None

    def _behind(self, summary: Summary, labels: int) -> frozenset[str] | None:
        """The entry points' inputs that make some labels secret. None if they are many, or one has no name."""
        found: frozenset[str] = frozenset()
        for position in positions(either(labels) & self._secrets.labels[summary]):
            if (summary, position) not in self._origins:
                self._origins[summary, position] = self._trace(summary, position)
            more = self._origins[summary, position]
            if more is None or len(found := found | more) > _MOST_PLACES:
                return None
        return found

    def _trace(self, summary: Summary, position: int) -> frozenset[str] | None:
        source, bit = summary.labels.sources[position // 2], 1 << position
        found: frozenset[str] = frozenset()
        if self._secrets.entries.get(summary, 0) & bit or source.kind == "unknown":
            if not (place := _declarable(summary, source)) or self._is_named(summary, source):
                return None
            found = frozenset([place])
        for caller, call in self._secrets.callers.get(summary.function.address, ()):
            more = self._behind(caller, call.passed.get(bit, 0)) if call.callee is summary else found
            if more is None or len(found := found | more) > _MOST_PLACES:
                return None
        return found

    def _is_named(self, summary: Summary, source: Source) -> bool:
        """Whether `public` would contradict the policy, which calls just these bytes secret."""
        arguments = (item for item in self._policy.secrets if item.function == summary.function.address)
        declared: list[Place] = [*arguments, *self._policy.globals]
        return any(
            by_value(source) is not None or not lies_within(source, item) or locate(item)[1:] == source[2:]
            for item in declared
            if touches(source, item)
        )


def _declarable(summary: Summary, source: Source) -> str | None:
    too_wide = source.root == GLOBALS and source.stop - source.start > _LARGEST_GLOBAL
    return None if too_wide else spelled(summary.function.name, source)
