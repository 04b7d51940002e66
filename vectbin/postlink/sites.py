"""The report's account of the instruction-level channels. Added code counts towards the instruction that it is for."""

from collections import Counter
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace
from typing import cast, get_args

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.taint import witness
from vectbin.analysis.taint.advice import policy_line
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.cfg.recover import Program
from vectbin.codegen.reasons import Refusal
from vectbin.emit.link import Output
from vectbin.ir import clone_ids
from vectbin.ir.instruction import Flow
from vectbin.options import Channels
from vectbin.postlink.exposure import ChannelKind, Exposure, PruningStep, kinds_of
from vectbin.results.model import Assumption, Pruning, Report, Site, Status, Step

DOIT_MODE = "The CPU runs in DOIT mode, which only the kernel can set."
UNWATCHED_STORES = "No other thread or signal handler reads bytes while a store that is not atomic writes them."
STANDARD_BLOCKS = "memcpy, memmove, memset and bzero do what the C library's do, and nothing interposes them."

_STALE = "what earlier code left in this memory"
_UNCONFIRMED = "the second scan could not rule it out"
_METHODS: dict[ChannelKind, str] = {
    "doit": "replaced by instructions on the DOIT list",
    "silent-store": "a blinding value is stored first",
    "comp-simp": "replaced by instructions whose operands are never trivial",
}

ChannelSiteKey = tuple[int, int, str]
"""A function, an address of the input file and a kind."""


@dataclass
class ChannelSites:
    program: Program
    channels: Channels
    counts: Counter[tuple[ChannelKind, PruningStep]]
    """Of the best target's instructions."""
    waived: Container[int] = ()
    """The addresses at which a site may remain."""
    _sites: dict[ChannelSiteKey, Site] = field(default_factory=dict)
    _assumptions: set[Assumption] = field(default_factory=set)
    _cleared: set[ChannelSiteKey] = field(default_factory=set)
    """Pruned instructions outside the copies, which have no tag to say so."""

    def add(self, analysis: Analysis, output: Output, exposure: Exposure, refusal: Refusal | None) -> None:
        """A site is hardened only if all its instructions are, for every target."""
        at = exposure.operation.address
        place = output.mark_at(at)
        function, origin = origin_of(output, exposure.function.address, at)
        if not exposure.open and not place:
            self._cleared.update((function, origin, kind) for kind in exposure.steps)
        for kind in exposure.open:
            key = (function, origin, kind)
            if key not in self._sites:
                self._sites[key] = self._site(analysis, output, key, exposure.finding(kind), kind)
            if refusal and not self._sites[key].reason:
                where = f"in the code added for it, `{exposure.operation.text}`: " * bool(
                    place and place[1].role == "added"
                )
                self._sites[key] = replace(
                    self._sites[key],
                    method=None,
                    reason=f"{where}{refusal}",
                    remedy=refusal.advice.text if refusal.advice else None,
                )
            if kind == "silent-store" and not refusal:
                rules = [UNWATCHED_STORES, *[STANDARD_BLOCKS] * (exposure.operation.flow is not Flow.NEXT)]
                self._assumptions.update(Assumption(rule, self.program.name(function)) for rule in rules)

    def doubt(self, doubts: Iterable[ChannelSiteKey]) -> None:
        """What the second scan found."""
        known = self._cleared | {key for key, site in self._sites.items() if site.reason}
        for key in sorted(set(doubts) - known):
            function, origin, kind = key
            text = self.program.operation(origin).text
            new = Site(cast(ChannelKind, kind), self.program.name(function), origin, text, "remaining", "not traced")
            self._sites[key] = replace(self._sites.get(key, new), method=None, reason=_UNCONFIRMED)

    def merged_into(self, report: Report) -> Report:
        if not self.channels:
            return report
        done: Status = "hardened" if report.command == "harden" else "remaining"
        counted = (site for site in self._sites.values() if not (site.reason and site.address in self.waived))
        mine = (_with_waiver(site) if site.reason else replace(site, status=done) for site in counted)
        sites = sorted((*report.sites, *mine), key=lambda site: (site.address, site.function, site.kind))
        assumptions = self._assumptions.union(report.assumptions)
        assumptions.update(Assumption(DOIT_MODE, entry) for entry in report.entry_points if self.channels.doit)
        return replace(
            report,
            sites=tuple(sites),
            assumptions=tuple(sorted(assumptions, key=lambda guess: (guess.rule, guess.function, guess.detail))),
            pruning=tuple(map(self._pruning, kinds_of(self.channels))),
        )

    def _pruning(self, kind: ChannelKind) -> Pruning:
        taint, ranges, solver, left, undecided = (self.counts[kind, step] for step in get_args(PruningStep))
        return Pruning(
            kind, taint + ranges + solver + left + undecided, taint, ranges, solver, left + undecided, undecided
        )

    def _site(
        self, analysis: Analysis, output: Output, key: ChannelSiteKey, finding: Finding, kind: ChannelKind
    ) -> Site:
        assert finding.witness is not None
        (summary, bit), (function, origin, _) = finding.witness, key
        secret, steps = _STALE, []
        if kind != "silent-store" or bit != summary.labels.existing(Source("unknown")):
            secret, path = witness.explain(analysis.secrets, summary, finding.address, finding.channel, bit)
            secret = self._renamed(secret, path, output)
            steps = [self._step(output, step) for step in path]
        text, path = self.program.operation(origin).text, tuple(dict.fromkeys(steps))
        return Site(kind, self.program.name(function), origin, text, "remaining", secret, path, method=_METHODS[kind])

    def _renamed(self, secret: str, path: tuple[Step, ...], output: Output) -> str:
        """The linked file's name for the entry point may be that of a copy."""
        if not path or not secret.startswith(f"{path[0].function}:"):
            return secret
        return self._step(output, path[0]).function + secret.removeprefix(path[0].function)

    def _step(self, output: Output, step: Step) -> Step:
        if not output.mark_at(step.address):
            return replace(step, instruction=self.program.operation(step.address).text)
        function, origin = origin_of(output, 0, step.address)
        return Step(self.program.name(function), origin, self.program.operation(origin).text)


def _with_waiver(site: Site) -> Site:
    """It is marked as one that the first scan does not find."""
    return replace(site, policy_lines=(policy_line("waive", f"{site.address:#x}?: REASON"),))


def origin_of(output: Output, function: int, address: int) -> tuple[int, int]:
    """The function and instruction of the input file that an instruction of the output stands for."""
    place = output.mark_at(address)
    return (clone_ids.address_of(place[0]), clone_ids.address_of(place[1].origin)) if place else (function, address)
