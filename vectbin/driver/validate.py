"""The second scan: analyse the output afresh, and account for everything that it finds."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from typing import NamedTuple, get_args

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.interproc.pointers import Targets
from vectbin.analysis.interproc.scans import successor, summarizer_for
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.taint.findings import Analysis, Finding, analyse
from vectbin.cache.results import OFF, Cache
from vectbin.cfg.recover import Program
from vectbin.cfg.xrefs import xrefs_of
from vectbin.codegen import guard_forms, swap_forms
from vectbin.codegen.outcomes import Leak, Outcome, Replaced, SiteKey, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.tags import Tag, is_declared
from vectbin.driver.plan import Plan
from vectbin.elf.image import Image
from vectbin.elf.read import parse
from vectbin.emit.disassembly import check_decoding
from vectbin.emit.link import Output
from vectbin.emit.marks import Mark
from vectbin.errors import InputError, InternalError
from vectbin.ir import clone_ids
from vectbin.ir.instruction import Flow, Operation
from vectbin.options import Channels
from vectbin.policy.model import Policy
from vectbin.postlink.check import blinding, unsafe_findings
from vectbin.postlink.exposure import ChannelKind, Exposure, kinds_of, take_exposures
from vectbin.postlink.watch import Watcher
from vectbin.support import workers
from vectbin.support.cpu import TargetName

_UNCONFIRMED = "the second scan could not show it to be free of secrets"
_NO_CHANNELS = Channels()
_EVERYWHERE = range(1 << 62)


class Violation(NamedTuple):
    """A finding in the output that no tag lets through."""

    finding: Finding
    function: int
    """By its old address."""
    mark: Mark | None
    """None outside the copies."""
    leak: Leak
    """By its old address."""

    @property
    def is_added(self) -> bool:
        return self.mark is not None and self.mark.role == "added"


def analyse_output(
    hardened: Image,
    policy: Policy,
    entries: tuple[int, ...],
    decided: Mapping[int, Mapping[Source, bool]],
    output: Output,
    progress: Callable[[int, int], None],
    earlier: tuple[Summarizer, Collection[int]] | None,
    channels: Channels,
    cache: Cache = OFF,
) -> tuple[Analysis, dict[int, Exposure]]:
    """Analyse an output as its original was. `earlier` is the first scan and the functions that changed since.

    Those, the entry points and the output must be among the premises of the `cache`.
    """
    barriers = {at for start, end, _, mark in output.marks if mark.role == "barrier" for at in range(start, end)}
    barriers |= {at for code, start, _ in _swapping(hardened, output) for at in swap_forms.races(code, start)}
    proposals = earlier[0].program.proposals if earlier else None
    program = Program(hardened, barriers, proposals)
    program.skips = blinding(output) if channels else {}
    program.skips.update(x for code, start, _ in _swapping(hardened, output) for x in swap_forms.upkeep(code, start))
    program.origin = partial(_old_instruction, output)
    entries = tuple(output.entries.get(entry, entry) for entry in entries)
    decided = {output.entries.get(entry, entry): fields for entry, fields in decided.items()}
    if earlier:
        # The first scan did not watch single instructions, so then none of its summaries will do.
        summarizer = successor(earlier[0], program, _EVERYWHERE if channels else earlier[1], partial(_origin, output))
    else:
        summarizer = summarizer_for(program, policy)
    summarizer.entry_targets = _moved(earlier[0].entry_targets, output.entries) if earlier else {}
    summarizer.watch, summarizer.cache = Watcher(channels) if channels else None, cache
    copies = {function: start for start, _, function, _ in reversed(output.marks)}
    analysis = analyse(summarizer, policy.moved(output.entries, copies), entries, progress, decided)
    return analysis, take_exposures(analysis, channels, partial(_origin, output)) if channels else {}


def scan_again(
    hardened: Image,
    policy: Policy,
    entries: tuple[int, ...],
    decided: Mapping[int, Mapping[Source, bool]],
    output: Output,
    progress: Callable[[int, int], None],
    earlier: tuple[Summarizer, Collection[int]] | None = None,
    channels: Channels = _NO_CHANNELS,
    cache: Cache = OFF,
) -> tuple[Analysis, list[Violation]]:
    """A violation for one of the `channels` has the kind of its site in place of a channel."""
    second, exposures = analyse_output(hardened, policy, entries, decided, output, progress, earlier, channels, cache)
    program = second.summarizer.program
    unsafe = unsafe_findings(second, list(exposures.values()), output, channels) if channels else ()
    violations = []
    meant = {leak for stretch in _swapping(hardened, output) for leak in swap_forms.findings(*stretch)}
    meant |= {leak for stub in _guarding(hardened, output) for leak in guard_forms.findings(*stub)}
    for start, end, _, _ in (stretch for stretch in output.marks if "aes" in stretch[3].tags):
        meant.update(guard_forms.aes_tests(hardened.read(start, end - start), start))
    own = (x for x in second.findings if hardened.is_own(x.address) and (x.address, x.channel) not in meant)
    for finding in (*own, *unsafe):
        function, mark = output.mark_at(finding.address) or (finding.function, None)
        leak = (clone_ids.address_of(mark.origin) if mark else finding.address, finding.channel)
        operation = program.operation(finding.address)
        if not (mark and (is_declared(mark.tags, finding.channel, operation) or _is_never_taken(mark, operation))):
            violations.append(Violation(finding, function, mark, leak))
    return second, _unwaived(violations, policy)


def _unwaived(violations: list[Violation], policy: Policy) -> list[Violation]:
    """A waiver covers neither added code nor an instruction-level channel."""
    waived = {waiver.address for waiver in policy.waived}
    return [x for x in violations if x.leak[0] not in waived or x.is_added or x.leak[1] in get_args(ChannelKind)]


class ValidationResult(NamedTuple):
    later: list[Finding]
    """What the second scan finds in the program's own instructions and the first did not, by old address."""
    withdrawn: dict[int, Refusal]
    """The functions whose claims cannot stand, and why."""
    instructions: set[tuple[int, int, str]]
    """Where an instruction-level channel may be open: the function, the old address and the kind of site."""

    def applied_to(self, plan: Plan) -> Plan:
        """The same plan without those claims."""
        results: dict[int, list[tuple[SiteKey, Outcome]]] = {
            function: [
                (site, old if isinstance(old, Refusal) else doubt) for site, old in plan.results.get(function, ())
            ]
            for function, doubt in self.withdrawn.items()
        }
        return replace(plan, results=plan.results | results)


def validate(
    image: Image,
    policy: Policy,
    first: Analysis,
    plans: Mapping[TargetName, Plan],
    outputs: Sequence[Output],
    progress: Callable[[int, int], None],
    channels: Channels,
) -> list[ValidationResult]:
    """For each variant of the output. They are scanned side by side, unless one scan takes every core anyway."""
    try:
        hardened = image.with_own(parse(image.path, outputs[0].data))
    except InputError as error:
        raise InternalError(f"the output cannot be read back: {error}") from None

    def scan(output: Output, progress: Callable[[int, int], None] = lambda *_: None) -> ValidationResult:
        return _validate(hardened, policy, first, plans[output.target], output, progress, channels)

    if first.summarizer.limits.bottom_up or len(outputs) == 1:
        return [scan(output, progress) for output in outputs]
    xrefs_of(hardened)  # or else each worker would find them again
    done = count(1)
    progress(0, len(outputs))
    return workers.run_all(scan, outputs, lambda _: progress(next(done), len(outputs)))


def _validate(
    hardened: Image,
    policy: Policy,
    first: Analysis,
    plan: Plan,
    output: Output,
    progress: Callable[[int, int], None],
    channels: Channels,
) -> ValidationResult:
    """Raises InternalError if added code leaks, or if the access of a hardened site can still run.

    In a function that leaks anyway or has linearized regions, doubt about added code only withdraws its claims. So it
    does in a large run, whose second scan takes more of a copy's inputs for secret than the first did.
    """
    violations = _violations(hardened, policy, first, set(plan.trampolines), output, progress, channels)
    kinds: Collection[str] = kinds_of(channels)
    instructions = {
        (clone_ids.address_of(x.function), x.leak[0], str(x.leak[1])) for x in violations if x.leak[1] in kinds
    }

    outcomes = plan.outcomes(first.findings)
    remaining = {site[1:] for site, outcome in outcomes.items() if not isinstance(outcome, Swept | Replaced)}
    settled = {site[1:] for site in outcomes} - remaining
    # Linearization makes more values depend on secrets than the first scan could know of.
    uncertain = {site[0] for site in outcomes if site[1:] in remaining}
    uncertain |= {function for _, _, function, mark in output.marks if clone_ids.instance_of(mark.origin)}
    # A secret may size an `alloca`, and so decide where a stub spills.
    copied = (first.summarizer.program.function(x) for x in plan.trampolines)
    uncertain |= {x.address for x in copied if any(operation.may_allocate for operation in x.operations())}
    remaining |= {(address, "branch") for address in first.dead_checks}
    is_large_run = first.summarizer.limits.bottom_up
    news: dict[Leak, Finding] = {}
    doubted: dict[int, Leak] = {}
    for violation in (violation for violation in violations if violation.leak[1] not in kinds):
        (finding, function, mark, leak), added = violation, violation.is_added
        if leak in remaining and not (added and finding.channel in ("load", "store")):
            continue
        if not added and leak not in settled:
            function = clone_ids.address_of(function) if mark or function in first.functions else leak[0]
            news[leak] = Finding(function, *leak, finding.note or _UNCONFIRMED, obstacle=finding.obstacle)
        elif mark and (function in uncertain or (added and is_large_run)):
            doubted = dict.fromkeys(plan.users.get(function, [function]), leak) | doubted
        else:
            where = f"the code added for {leak[0]:#x}" if added else f"the hardened site at {leak[0]:#x}"
            text = Program(hardened).operation(finding.address).text
            raise InternalError(f"the second scan found a secret {finding.channel} in {where}: {text}")
    withdrawn = {
        function: Refusal(Reason.UNCONFIRMED, channel=channel, at=at) for function, (at, channel) in doubted.items()
    }
    return ValidationResult(list(news.values()), withdrawn, instructions)


def _violations(
    hardened: Image,
    policy: Policy,
    first: Analysis,
    changed: Set[int],
    output: Output,
    progress: Callable[[int, int], None],
    channels: Channels,
) -> list[Violation]:
    """The cache has them only for the very same bytes, scanned for the same secrets."""
    told = replace(policy, waived=first.summarizer.premises.waived, origins={})
    code = replace(output, assembly={}, labels={})
    of_code = first.summarizer.cache.under("second scan", changed, code, channels)
    cache = of_code.under(told, first.decided)
    if (found := cache.get()) is None:
        _check_added_code(hardened, code)
        earlier = (first.summarizer, changed)
        _, found = scan_again(hardened, told, first.entries, first.decided, code, progress, earlier, channels, of_code)
        found = cache.put([x._replace(finding=replace(x.finding, witness=None)) for x in found])
    return _unwaived(found, policy)


def _moved(known: Mapping[int, Targets], entries: Mapping[int, int]) -> dict[int, Targets]:
    def move(targets: Targets) -> Targets:
        return {
            root: frozenset(entries.get(x, x) if isinstance(x, int) else x for x in some)
            for root, some in targets.items()
        }

    return {entries.get(entry, entry): move(targets) for entry, targets in known.items()}


def _check_added_code(hardened: Image, output: Output) -> None:
    for start, end, _, mark in output.marks:
        if mark.role != "original" or "replaced" in mark.tags:
            check_decoding(hardened.read(start, end - start), start)


def _swapping(hardened: Image, output: Output) -> Iterator[tuple[bytes, int, Set[Tag]]]:
    """The code, address and tags of each stretch that stores to shared bytes, or reads them early."""
    for start, end, _, mark in output.marks:
        if mark.tags & {"retry", "recheck"}:
            yield hardened.read(start, end - start), start, mark.tags


def _guarding(hardened: Image, output: Output) -> Iterator[tuple[bytes, int, bool]]:
    """The code and address of each run of stubs with a guard, and whether no instruction of it was replaced."""
    for _, run in groupby(output.marks, lambda stretch: (stretch[2], stretch[3].origin)):
        starts, ends, _, marks = zip(*run, strict=True)
        tags = set[Tag]().union(*(mark.tags for mark in marks))
        if guarded := [number for number, mark in enumerate(marks) if "guard" in mark.tags]:
            start, end = starts[guarded[0]], ends[guarded[-1]]
            yield hardened.read(start, end - start), start, "replaced" not in tags


def _origin(output: Output, address: int) -> int:
    """The function that an address is in a copy of, or else the address itself."""
    copied = output.mark_at(address)
    return clone_ids.address_of(copied[0]) if copied else address


def _old_instruction(output: Output, address: int) -> int:
    copied = output.mark_at(address)
    return clone_ids.address_of(copied[1].origin) if copied else address


def _is_never_taken(mark: Mark, operation: Operation) -> bool:
    return mark.role == "barrier" and operation.flow is Flow.BRANCH
