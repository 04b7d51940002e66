"""Turn findings and what became of them into a report."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from vectbin.analysis.bounds.extents import Reach, Readability
from vectbin.analysis.bounds.guards import Guard
from vectbin.analysis.bounds.ownership import Owner
from vectbin.analysis.domain.place_names import describe_object
from vectbin.analysis.domain.roots import Kind
from vectbin.analysis.interproc.summary import Obstacle
from vectbin.analysis.taint import witness
from vectbin.analysis.taint.advice import Advice
from vectbin.analysis.taint.causes import Cause, Causes
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.cfg.recover import Program
from vectbin.codegen.outcomes import Outcome, Replaced, Swept
from vectbin.codegen.reasons import Reason
from vectbin.driver.plan import Plan, outcomes_on_all
from vectbin.driver.policy_fixes import Remedies
from vectbin.driver.ranks import ranked
from vectbin.report.categories import categorize
from vectbin.results import assumptions, model
from vectbin.results.model import Assumption, Extent, Report, Site
from vectbin.support import workers
from vectbin.support.cpu import TargetName

_SITES_PER_WORKER = 1500
_MASKED = "the program's own accesses under a secret mask are not hardened"
_GUARDS = {
    Guard.CALLS: assumptions.CALLERS_RANGE,
    Guard.SYMBOL: assumptions.SYMBOL_RANGE,
    Guard.NEXT_NAME: assumptions.UNNAMED_RANGE,
    Guard.FRAME: assumptions.FRAME_RANGE,
    Guard.THREAD: assumptions.THREAD_RANGE,
    Guard.ALLOCATION: assumptions.ALLOCATED_RANGE,
    Guard.WRITERS: assumptions.WRITTEN_RANGE,
    Guard.FILLED: assumptions.FILLED_RANGE,
    Guard.DECLARED: assumptions.DECLARED_TABLE,
    Guard.LEARNED: assumptions.LEARNED_RANGE,
    Guard.LOCALE: assumptions.CHARACTER_RANGE,
    Guard.LENGTH: assumptions.RUN_TIME_RANGE,
    Guard.GROWTH: assumptions.GROWING_RANGE,
    Guard.OBJECT: assumptions.OBJECT_RANGE,
}


def build_report(
    command: Literal["scan", "harden"],
    analysis: Analysis,
    plans: Mapping[TargetName, Plan],
    later: Sequence[Finding] = (),
) -> Report:
    """`later` holds what only the second scan found."""
    later = [*later, *analysis.left_out]
    stores = {(finding.function, finding.address) for finding in analysis.findings if finding.channel == "store"}
    findings = [f for f in analysis.findings if f.channel != "load" or (f.function, f.address) not in stores]
    causes = Causes(analysis)
    findings = [replace(finding, witness=causes.gravest_witness(finding)) for finding in findings]
    program, outcomes = analysis.summarizer.program, outcomes_on_all(plans, findings)

    def explained(start: int) -> list[Site]:
        steps: dict[model.Step, model.Step] = {}  # neighbours share most of their paths
        batch = findings[start : start + _SITES_PER_WORKER]
        made = (_site(command, program, analysis, f, outcomes[f.function, f.address, f.channel]) for f in batch)
        return [replace(site, path=tuple(steps.setdefault(step, step) for step in site.path)) for site in made]

    batches = workers.run_all(explained, range(0, len(findings), _SITES_PER_WORKER))
    sites = [site for batch in batches for site in batch]
    sites = list(map(_with_cause, sites, findings, map(causes.of, findings)))
    sites += [_site(command, program, analysis, finding, None) for finding in later]
    untraced = (replace(finding, witness=None) for finding in later)
    sites = list(map(Remedies(analysis).added_to, sites, [*findings, *untraced]))
    assumed = analysis.assumptions.union(*(_rewriting_assumptions(program, plan) for plan in plans.values()))
    assumed |= {Assumption(assumptions.DATA_IN_CODE, program.name(address)) for address in program.taken_for_data}
    image = program.image
    assumed |= {Assumption(assumptions.BOUND_FILES, file.label) for file in image.files if len(image.files) > 1}
    exports = filter(image.is_own, program.exports - set(analysis.entries))
    report = Report(
        command=command,
        input=str(program.image.path),
        output=None,
        entry_points=tuple(map(program.name, analysis.entries)),
        functions_analysed=sum(map(image.is_own, analysis.functions)),
        exports_not_analysed=tuple(sorted(map(program.name, exports))),
        sites=tuple(sorted(sites, key=lambda site: (site.address, site.function, site.kind))),
        assumptions=tuple(sorted(assumed, key=lambda guess: (guess.rule, guess.function, guess.detail))),
        escapes=tuple(sorted(analysis.escapes, key=lambda escape: escape.secret)),
        functions=tuple(_functions(program, analysis, [*findings, *later], sites)),
    )
    if analysis.exercised is None:
        return report
    outside = {(site.address, str(site.kind)) for site in sites if site.address not in analysis.exercised}
    outside |= {(finding.address, finding.channel) for finding in analysis.left_out}
    return ranked(report, analysis.summarizer.policy, outside)


def _functions(
    program: Program, analysis: Analysis, findings: Sequence[Finding], sites: Sequence[Site]
) -> Iterator[model.Function]:
    """`sites` has one member for each of the `findings`."""
    recovered = {summary.function.address: summary.function for summary in analysis.secrets.labels}
    members: dict[int, list[Site]] = defaultdict(list)
    for finding, site in zip(findings, sites, strict=True):
        members[finding.function].append(site)
    for address in sorted(members):
        yield model.Function(program.name(address), address, categorize(recovered.get(address), members[address]))


def _site(command: str, program: Program, analysis: Analysis, finding: Finding, outcome: Outcome | None) -> Site:
    operation = program.operation(finding.address)
    secret = finding.left_in or "not traced"
    path: tuple[model.Step, ...] = ()
    if finding.witness and finding.channel != "unanalysed":
        summary, bit = finding.witness
        secret, path = witness.explain(analysis.secrets, summary, finding.address, finding.channel, bit)
    kind: model.Kind = (
        ("store" if operation.semantics.stores else "load") if finding.channel == "mask" else finding.channel
    )
    common = (kind, program.name(finding.function), finding.address, operation.text)
    status: model.Status = "hardened" if command == "harden" else "remaining"
    if isinstance(outcome, Swept):
        site = Site(*common, status, secret, path, _extent(program, outcome), outcome.method)
        return replace(site, strategy=outcome.strategy, layout=outcome.layout)
    if isinstance(outcome, Replaced):
        site, residue = Site(*common, status, secret, path, method=outcome.method, bound=outcome.bound), outcome.residue
        return _remaining(site, str(residue), residue.advice) if residue else site
    if outcome is not None:
        reason = str(outcome)
    elif finding.channel == "call":
        reason = f"a secret reaches {finding.note}"
    else:
        reason = finding.note or (_MASKED if finding.channel == "mask" else Reason.NOT_HARDENED.value)
    advice = (outcome and outcome.advice) or finding.advice(program.name(finding.function))
    return _remaining(Site(*common, status, secret, path), reason, advice)


def _with_cause(site: Site, finding: Finding, cause: Cause | None) -> Site:
    """An import is known to show what it is handed. Other code that is not followed may well be constant-time."""
    name, concern = cause or (finding.left_in or site.function, "not followed")
    is_lost = site.kind == "call" and finding.obstacle not in (
        Obstacle.IMPORT,
        Obstacle.C_LIBRARY,
        Obstacle.SECRET_LENGTH,
    )
    return replace(site, cause=name, concern="not followed" if is_lost and concern != "bookkeeping" else concern)


def _remaining(site: Site, reason: str, advice: Advice | None) -> Site:
    remedy, lines = (advice.text, advice.lines) if advice else (None, ())
    return replace(site, status="remaining", reason=reason, remedy=remedy, policy_lines=lines)


def _extent(program: Program, swept: Swept) -> Extent:
    reach = swept.reach
    evidence: model.Evidence = "unproven" if reach.evidence is Readability.UNPROVEN else "readable"
    evidence = "readable" if swept.owner is Owner.ANYONE else "owned" if swept.owner else evidence
    base, length = swept.in_words or (_base(program, reach), None)
    return Extent(base, reach.span + swept.size, reach.step, swept.size, evidence, length)


def _base(program: Program, reach: Reach) -> str:
    if reach.place.place is None or reach.place.place[0].kind is Kind.NUMBER:
        return "an address computed at run time"
    root, offset = reach.place.place
    if root.kind is Kind.BOUND:
        return f"{program.name(root.key)}{offset:+#x}, through the GOT"
    return f"{root.key + offset:#x}" if root.in_file else f"{describe_object(root)}{offset:+#x}"


def _rewriting_assumptions(program: Program, plan: Plan) -> Iterator[Assumption]:
    for copy, head in ((each, head) for each in plan.copies for head in each.batched):
        yield Assumption(assumptions.BATCHED_LOOP, program.name(copy.function), f"the loop at {head:#x}")
        if any(mark.origin == head and "masked" in mark.tags for mark in copy.marks):
            yield Assumption(assumptions.RESIDENT_PAGES, program.name(copy.function))
    for function, (_, site, _), outcome in ((host, *pair) for host, pairs in plan.results.items() for pair in pairs):
        if isinstance(outcome, Swept | Replaced):
            yield from (Assumption(rule, program.name(function), detail) for rule, detail in outcome.assumed)
        if isinstance(outcome, Swept):
            reach, name = outcome.reach, program.name(function)
            if outcome.owner is Owner.DECLARED:
                yield Assumption(assumptions.DECLARED_EXTENT, name, describe_object(reach.place.parts[0][0]))
            if outcome.in_words and outcome.is_declared:
                yield Assumption(assumptions.DECLARED_ARRAY, name, "{1} bytes at {0}".format(*outcome.in_words))
            elif reach.guard and not (outcome.owner and reach.guard is Guard.DECLARED):
                length = outcome.in_words[1] if outcome.in_words else reach.span + outcome.size
                yield Assumption(_GUARDS[reach.guard], name, f"{length} bytes at {site:#x}")
            if outcome.owner:
                continue
            if reach.evidence is Readability.READABLE_BY_ARGUMENT:
                yield Assumption(assumptions.READABLE_ARGUMENT, name, describe_object(reach.place.parts[0][0]))
            if reach.evidence is Readability.UNPROVEN:
                yield Assumption(assumptions.RESIDENT_PAGES, name)
