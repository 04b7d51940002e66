"""The policy lines that would settle a remaining site."""

from dataclasses import replace

from vectbin.analysis.domain.cells import WORD
from vectbin.analysis.domain.labels import Source, either, positions
from vectbin.analysis.domain.place_names import spelled
from vectbin.analysis.interproc.summary import Obstacle, Summary
from vectbin.analysis.taint.advice import policy_line
from vectbin.analysis.taint.arity import doubtful
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.analysis.taint.inference import is_passed
from vectbin.driver.libraries import Libraries
from vectbin.results.model import Site
from vectbin.support.grouping import grouped

_MOST_PLACES = 8


class Remedies:
    def __init__(self, analysis: Analysis) -> None:
        self._secrets, self._policy = analysis.secrets, analysis.summarizer.policy
        self._libraries = Libraries(analysis.summarizer.program.image)
        self._first = {(finding.address, finding.channel) for finding in analysis.findings}
        self._summaries = grouped(self._secrets.labels, lambda summary: summary.function.address)
        self._origins: dict[tuple[Summary, int], frozenset[str] | None] = {}

    def added_to(self, site: Site, finding: Finding) -> Site:
        """Any one line will do. First come those that get the site hardened, and last the waiver."""
        if site.reason is None:
            return site
        lines = list(site.policy_lines)
        if finding.witness and finding.channel != "unanalysed":
            lines += [policy_line("public", *sorted(places))] if (places := self._public(finding)) else []
        mark = "" if (finding.address, finding.channel) in self._first else "?"
        lines.append(policy_line("waive", f"{site.address:#x}{mark}: REASON"))
        by_default = f"if that is not secret, add to the policy: {lines[-2]}" if lines[1:] else None
        return replace(site, policy_lines=tuple(lines), remedy=site.remedy or self._library(finding) or by_default)

    def _library(self, finding: Finding) -> str | None:
        is_import = finding.obstacle is Obstacle.IMPORT and finding.note
        return self._libraries.remedy((finding.note or "").rpartition(" ")[2]) if is_import else None

    def _public(self, finding: Finding) -> frozenset[str] | None:
        """The places behind it in every context."""
        site = finding.address, finding.channel
        summaries = self._summaries.get(finding.function, ())
        found = [self._behind(summary, self._secrets.observed(summary).get(site, 0)) for summary in summaries]
        return None if None in found else frozenset[str]().union(*filter(None, found))

    def _behind(self, summary: Summary, labels: int) -> frozenset[str] | None:
        """The entry points' inputs that make some labels secret. None if they are many, or one has no name."""
        found: frozenset[str] = frozenset()
        for position in positions(either(labels) & self._secrets.labels[summary]):
            if (summary, position) not in self._origins:
                self._origins[summary, position] = None  # for a recursion that leads back here
                self._origins[summary, position] = self._trace(summary, position)
            more = self._origins[summary, position]
            if more is None or len(found := found | more) > _MOST_PLACES:
                return None
        return found

    def _trace(self, summary: Summary, position: int) -> frozenset[str] | None:
        source, bit = summary.labels.sources[position // 2], 1 << position
        found: frozenset[str] = frozenset()
        if self._secrets.entries.get(summary, 0) & bit or source.kind == "unknown":
            if not self._may_be_public(summary, source) or not (place := spelled(summary.function.name, source)):
                return None
            found = frozenset([place])
        for caller, call in self._secrets.callers.get(summary.function.address, ()):
            more = self._behind(caller, call.passed.get(bit, 0)) if call.callee is summary else found
            if more is None or len(found := found | more) > _MOST_PLACES:
                return None
        return found

    def _may_be_public(self, summary: Summary, source: Source) -> bool:
        """Whether it could be a count or a flag that inference took for secret. Nothing that was declared is."""
        bit, policy = summary.labels.existing(source), self._policy
        if not self._secrets.is_guessed(summary, source) or (
            (policy.secrets or policy.globals) and not is_passed(source)
        ):
            return False
        is_scalar = source.kind == "register" or (source.kind == "field" and source.stop - source.start <= WORD)
        uses = summary.uses
        data = (uses.table_index | uses.mixed) & ~(uses.lengths | uses.counts)
        return is_scalar and not bit & (data | doubtful(summary))
