"""Check a policy's entries against what was found, take out the waived sites, and list the user's assertions."""

from dataclasses import replace

from vectbin.analysis.domain import places
from vectbin.analysis.domain.roots import FRAME
from vectbin.analysis.interp import declared
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.advice import Advice, policy_line
from vectbin.analysis.taint.entry_points import is_inferred
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.errors import InputError
from vectbin.policy.facts import FactKind
from vectbin.policy.model import Argument, Policy
from vectbin.policy.write import spell
from vectbin.results import assumptions
from vectbin.results.model import Assumption

_ONLY_SEEN = "a run showed a secret here, by a way that the analysis does not follow"
_LOST = "it may leave a secret where the runs cannot find it, or had no time to, so its readers are not known"
_UNSEEN = "the run had lost sight of the secret when this was called, so what it is handed may be secret"
_SEE_MORE = (
    "learn from a shorter command, in a small host that generates no code, shares no memory and waits for no server; "
    "or name each function with --function"
)
_NOTES: dict[FactKind, str] = {"reached": _ONLY_SEEN, "lost": _LOST, "unseen": _UNSEEN}


def apply_assertions(analysis: Analysis, policy: Policy) -> None:
    """Raises InputError for an entry that names nothing, as one from another build would."""
    _check_sites(analysis, policy)
    program, summaries = analysis.summarizer.program, {s.function.address: s for s in analysis.secrets.labels}
    owned = ("owned", policy.owned), ("owned", policy.owned_arrays)
    for key, items in (("declassify", policy.declassified), *owned, ("ranges", policy.ranges)):
        for item in items:
            if item.function not in summaries and item.function not in analysis.entries:
                raise InputError(f"{policy.blame(key, item)}no entry point leads to that function")
    for rule, items in ((assumptions.DECLASSIFIED, policy.declassified), (assumptions.DECLARED_RANGE, policy.ranges)):
        for item in items:
            analysis.assumptions.add(Assumption(rule, program.name(item.function), spell(item, lambda _: "")[1:]))
    for function, summary in summaries.items() if policy.owned or policy.owned_globals else ():
        if any(_check_pointers(summary, place, policy) for place in declared.owned_places(policy, function)):
            analysis.assumptions.add(Assumption(assumptions.STEADY_POINTERS, summary.function.name))
    if policy.main and policy.main not in policy.inferred:
        left_out = len(program.xrefs.taken.intersection(program.xrefs.starts) - summaries.keys())
        if not is_inferred(program, policy, policy.main):
            analysis.assumptions.add(Assumption(assumptions.PUBLIC_COMMAND_LINE, program.name(policy.main)))
        if left_out:
            analysis.assumptions.add(
                Assumption(assumptions.UNREACHED, program.name(policy.main), f"{left_out} functions")
            )
    _add_reached(analysis, policy)
    _waive(analysis, policy)


def essential(policy: Policy, analysis: Analysis) -> Policy:
    """Without the `public` entries that only repeat inference, so that they leave no trace in the output."""
    program, summaries = analysis.summarizer.program, {s.function.address: s for s in analysis.secrets.entries}
    declaring = {secret.function for secret in policy.secrets}

    def repeats(item: Argument) -> bool:
        if item.function not in summaries or item.function in declaring:
            return False
        decided = analysis.decided[item.function]
        covered = (source for source in summaries[item.function].labels.sources if places.lies_within(source, item))
        return is_inferred(program, policy, item.function) and all(decided.get(s) for s in covered)

    return replace(policy, public=tuple(item for item in policy.public if not repeats(item)))


def _add_reached(analysis: Analysis, policy: Policy) -> None:
    """A leak that a run showed is a site, whether or not the analysis found its way there. So is a lost secret."""
    program, found = analysis.summarizer.program, {*analysis.dead_checks, *(x.address for x in analysis.findings)}
    notes = {at: note for kind, note in _NOTES.items() for at in policy.learned.addresses(kind)}
    for at, note in notes.items():
        if not program.image.is_own(at):
            continue
        if at not in found or note is not _ONLY_SEEN:
            remedy = _see_more(program.name(at)) if note is _UNSEEN else None
            analysis.findings.append(
                Finding(program.xrefs.start_before(at) or at, at, "unanalysed", note, remedy=remedy)
            )
        if analysis.exercised is not None:
            analysis.exercised.add(at)


def _see_more(function: str) -> Advice:
    return Advice(_SEE_MORE, (policy_line("functions", function),))


def _check_sites(analysis: Analysis, policy: Policy) -> None:
    loads = {finding.address for finding in analysis.findings if finding.channel == "load"}
    for table in policy.tables:
        if table[0] not in loads:
            message = f"the policy gives a table for {table[0]:#x}, but no load there has a secret address"
            raise InputError(policy.blame("tables", table) + message)
    ends = {finding.address for finding in analysis.findings if finding.channel in ("branch", "call")}
    ends |= {call.address for summary in analysis.secrets.labels for call in summary.closing}
    for loop in policy.loops:
        if loop[0] not in ends:
            message = f"the policy gives a bound for {loop[0]:#x}, but no secret branch or recursive call is there"
            raise InputError(policy.blame("loops", loop) + message)


def _check_pointers(summary: Summary, place: places.Place, policy: Policy) -> bool:
    """Whether owned bytes lie behind pointer fields that the function follows. It must leave those alone."""
    fields = [field for field in places.pointer_fields([place]) if field.root != FRAME]
    for _, root, start, stop in fields:
        if root in summary.exit.objects and any(summary.exit.objects[root].cells(start, stop)):
            origin, name = policy.blame("owned", place), summary.function.name
            raise InputError(f"{origin}{name} changes that pointer, so the bytes behind it cannot be owned")
    return any(summary.labels.existing(field) for field in fields)


def _waive(analysis: Analysis, policy: Policy) -> None:
    program, hosts = analysis.summarizer.program, {finding.address: finding.function for finding in analysis.findings}
    for waiver in policy.waived:
        address = waiver.address
        if address not in hosts and waiver.optional:
            functions = (summary.function for summary in analysis.secrets.labels)
            hosts.update((address, function.address) for function in functions if function.operation_at(address))
        if address not in hosts:
            what = "instruction that was analysed" if waiver.optional else "site"
            raise InputError(f"{policy.blame('waive', waiver)}no {what} is at {address:#x}")
        detail = f"{address:#x} {program.operation(address).text}: {waiver.reason}"
        analysis.assumptions.add(Assumption(assumptions.WAIVED_SITE, program.name(hosts[address]), detail))
    # With a mark, it is meant for a later site in the same instruction, such as the multiplication after a lookup.
    waived = {waiver.address for waiver in policy.waived}
    marked = waived - {waiver.address for waiver in policy.waived if not waiver.optional}
    analysis.findings = [
        finding
        for finding in analysis.findings
        if finding.address not in waived or (finding.address in marked and finding.channel in ("load", "store"))
    ]
