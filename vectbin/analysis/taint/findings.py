"""Analyse a file under a policy."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import filterfalse, islice

from vectbin.analysis.domain.labels import Source, either
from vectbin.analysis.domain.place_names import argument_index, describe_bytes
from vectbin.analysis.domain.roots import FAR, Root
from vectbin.analysis.interp.transfer import Channel
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.pointers import OTHER_LEARNED_TARGETS
from vectbin.analysis.interproc.scans import summarize_entries
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import ConditionalAssumption, EntrySecrets, NoSummary, Obstacle, Summary
from vectbin.analysis.models import streams, syscalls
from vectbin.analysis.taint.advice import Advice, policy_line, use_function
from vectbin.analysis.taint.callbacks import handed_back
from vectbin.analysis.taint.classes import ObjectClasses
from vectbin.analysis.taint.entry_points import is_inferred, runs_last, stands_alone
from vectbin.analysis.taint.exercised import exercised, is_steered
from vectbin.analysis.taint.handles import Handles
from vectbin.analysis.taint.inference import Decided, entry_secrets, is_command_line
from vectbin.analysis.taint.layouts import ObjectLayout, Relatives
from vectbin.analysis.taint.left import recalled
from vectbin.analysis.taint.propagate import Secrets
from vectbin.analysis.taint.readers import global_readers, trace_globals
from vectbin.analysis.taint.secret_lengths import SecretLengths
from vectbin.analysis.taint.stored_functions import entry_targets
from vectbin.cfg.recover import Program
from vectbin.policy.model import Policy
from vectbin.results.assumptions import BUFFERS_APART, CALLBACKS, STORED_POINTERS
from vectbin.results.model import Assumption, Escape
from vectbin.support.text import count, quote

_UNREACHED_READ = "a system call that reads input, in code that the analysis did not reach from an entry point"
_MANY_READERS = "it leaves a secret in a global that too much other code may read to analyse it all"
_RELAY = "it only passed the secret on, and is followed from there; any other way through it was not analysed"
_MOST_NAMED = 6
_ALL = Advice("to analyse every export, add to the policy: whole_file = true", ("whole_file = true",))


@dataclass(frozen=True)
class Finding:
    function: int
    address: int
    channel: Channel
    note: str | None = None
    """For a call or for code that was not analysed, what it is."""
    witness: tuple[Summary, int] | None = None
    """One context and one secret label in it that reaches the site."""
    remedy: Advice | None = None
    left_in: str | None = None
    """For a secret that is not followed any further, where it is."""
    obstacle: Obstacle | None = None

    def advice(self, function: str) -> Advice | None:
        """If it is only there for want of more analysis. `function` is the name of its own."""
        is_limited = self.obstacle is not None and self.obstacle.is_lifted_by_naming
        return use_function("analyse it in full", function) if is_limited else self.remedy


@dataclass
class Analysis:
    summarizer: Summarizer
    entries: tuple[int, ...]
    decided: dict[int, dict[Source, bool]]
    secrets: Secrets
    findings: list[Finding]
    assumptions: set[Assumption] = field(default_factory=set)
    escapes: set[Escape] = field(default_factory=set)
    left_out: list[Finding] = field(default_factory=list)
    """Where a secret may go on into code that no run of the command led it to."""
    callbacks: dict[int, Finding] = field(default_factory=dict)
    """By address, the calls of the caller's own functions. The first is among the findings, and stands for all."""
    exercised: set[int] | None = None
    """With a command, the instructions that are in its scope."""

    @property
    def functions(self) -> set[int]:
        return {summary.function.address for summary in self.secrets.labels}

    @property
    def dead_checks(self) -> tuple[int, ...]:
        dead = {address for summary in self.secrets.labels for address in summary.dead_checks}
        return tuple(sorted(dead - {finding.address for finding in self.findings}))


def analyse(
    summarizer: Summarizer,
    policy: Policy,
    entries: tuple[int, ...],
    progress: Callable[[int, int], None],
    decided: Decided | None = None,
) -> Analysis:
    """`decided` fixes the outcome of inference, and the entry points, for the scan of an output."""
    policy = summarizer.policy = policy.with_learned_secrets()
    findings: dict[tuple[int, int, Channel], Finding] = {}

    def add(finding: Finding) -> None:
        findings.setdefault((finding.function, finding.address, finding.channel), finding)

    entries = summarize_entries(summarizer, entries, progress)
    classes = ObjectClasses(summarizer, entries)

    @cache
    def entry(address: int) -> Summary | None:
        general = summarizer.attempt(address)
        if general and general.open_calls and decided is None and not (summarizer.limits.bottom_up or policy.learned):
            summarizer.entry_targets[address] = entry_targets(classes, general)
        return summarizer.entry(address)

    handles = Handles(classes, set(policy.inferred), entry)
    summaries: dict[int, Summary] = {}
    added: Iterable[int] = entries
    while True:
        for address in added:
            try:
                summaries[address] = entry(address) or summarizer.of(address)
            except NoSummary as missing:
                why, obstacle = missing.note
                add(Finding(address, address, "unanalysed", f"the function {why}", obstacle=obstacle))
        relatives = Relatives(summarizer, entries)
        declared, secrets = _secrets(relatives, handles, list(summaries.values()), not findings, decided)
        # In a large file, the readers that a run showed are all that are followed.
        if decided is not None or policy.infers_all or (policy.learned and summarizer.limits.compares_neighbours):
            break
        added, unread = (set(), set()) if policy.whole_file else global_readers(summarizer, secrets, entries)
        added |= handles.follow(secrets, declared) - _probed(policy)
        if not added:
            for address in unread:
                add(Finding(address, address, "unanalysed", _MANY_READERS, remedy=_ALL))
            break
        entries = tuple(sorted({*entries, *added}))
    if decided is None and not policy.whole_file:
        trace_globals(secrets, declared)
    for finding in _unfollowed(summarizer.program, policy, handles):
        add(finding)
    for maker, holder in handles.unread_keys(secrets) if decided is None else ():
        add(_unread_key(maker, holder))

    decisions = {x.function.address: found.inferred | handles.decided(x, found) for x, found in declared.items()}
    analysis = Analysis(summarizer, entries, decisions, secrets, [])
    to_caller = set(handed_back(summarizer.program, policy, secrets, is_first=decided is None))
    for summary in secrets.labels:
        function = summary.function
        for (address, channel), labels in secrets.observed(summary).items():
            if summary.is_behind_secret_check(address, secrets.labels[summary]):
                continue
            if bit := secrets.among(summary, labels) or (channel == "unanalysed" and summary.labels.unidentified):
                note = summary.notes.get(address) if channel in ("call", "unanalysed") else None
                if channel == "call" and (stopped := secrets.stopped.get(summary, {}).get(address)):
                    note = Obstacle.SECRET_LENGTH.note_on(stopped[0].callee.function.name)
                text, obstacle = note or (None, None)
                finding = Finding(function.address, address, channel, text, (summary, bit), obstacle=obstacle)
                if channel == "call" and (summary, address) in to_caller:
                    analysis.callbacks.setdefault(address, finding)
                else:
                    add(finding)
        for rule, detail, shown in (
            *summary.assumptions,
            *(declared[summary].assumptions if summary in declared else ()),
        ):
            if shown is None or secrets.among(summary, shown):
                analysis.assumptions.add(Assumption(rule, function.name, detail))
    for finding in _as_one_site(analysis, findings) if decided is None else ():
        add(finding)
    for summary, secret in secrets.entries.items():
        analysis.escapes.update(_escapes(summary, secret, handles.followed(summary)))
    findings |= {(x.function, x.address, x.channel): x for x in _unreached_reads(analysis, policy)}
    analysis.findings = [findings[key] for key in sorted(findings)]
    if policy.learned:
        _narrow(analysis, policy, is_first=decided is None)
    return analysis


def _as_one_site(analysis: Analysis, others: Container[tuple[int, int, Channel]]) -> Iterator[Finding]:
    """The first call of a function that the caller supplied. The caller's code is one thing to review, not many."""
    calls = analysis.callbacks = {
        at: x for at, x in sorted(analysis.callbacks.items()) if (x.function, at, x.channel) not in others
    }
    name = analysis.summarizer.program.name
    analysis.assumptions |= {Assumption(CALLBACKS, name(x.function), f"the call at {at:#x}") for at, x in calls.items()}
    for first in islice(calls.values(), 1):
        more = f", here and in {count(len(calls) - 1, 'other call')}" * (len(calls) > 1)
        yield replace(first, note=f"a function that the caller supplies{more}")


def _narrow(analysis: Analysis, policy: Policy, is_first: bool) -> None:
    """To the scope that a command has set."""
    program, functions = analysis.summarizer.program, {x.function.address: x.function for x in analysis.secrets.labels}
    branches = {finding.address for finding in analysis.findings if finding.channel == "branch"}

    def is_left_out(finding: Finding) -> bool:
        if finding.obstacle is Obstacle.NOT_EXERCISED:
            return not is_steered(functions[finding.function], finding.address, branches)
        # These are about possible readers, and a run that followed every secret has shown the real ones.
        return finding.channel == "unanalysed" and finding.remedy is not None and policy.knows_readers

    left_out = list(filter(is_left_out, analysis.findings))
    analysis.findings = list(filterfalse(is_left_out, analysis.findings))
    if is_first:
        analysis.exercised = exercised(analysis.secrets.labels, policy, branches)
        calls = policy.learned.addresses("call")
        outer = (at for at in calls if not any(at in function.block_of for function in functions.values()))
        note, why = OTHER_LEARNED_TARGETS
        left_out += [Finding(program.xrefs.start_before(at) or at, at, "call", note, obstacle=why) for at in outer]
        relays = policy.learned.addresses("relay")
        analysis.left_out = left_out + [Finding(at, at, "unanalysed", _RELAY) for at in relays]


def _secrets(
    relatives: Relatives, handles: Handles, entries: list[Summary], is_complete: bool, decided: Decided | None
) -> tuple[dict[Summary, EntrySecrets], Secrets]:
    summarizer = handles.summarizer
    program, policy = summarizer.program, summarizer.policy
    inferred = [summary for summary in entries if is_inferred(program, policy, summary.function.address)]
    main = [summary for summary in inferred if summary.function.address == policy.main]
    has_none = is_complete and _takes_no_secret(program, policy, callers_first(entries))
    has_none = has_none and not any(is_command_line(source) for x in main for source in x.labels.sources)
    declared = entry_secrets(
        relatives, policy, entries, main if has_none and stands_alone(program) else inferred, decided or {}
    )
    probed = _probed(policy)
    for summary, found in declared.items():
        found.runs_last = bool(policy.main) and runs_last(program, summary.function.address)
        found.are_apart = bool(policy.learned.about("apart", summary.function.address))
        found.assumptions += [ConditionalAssumption(BUFFERS_APART, "")] * (found.are_apart and bool(summary.uses.late))
        if summary.function.address not in probed:
            handles.add_to(summary, found)
        if decided and summary not in inferred:
            found.labels |= recalled(summary, decided.get(summary.function.address, {})) & ~found.public
        found.assumptions += _stored_pointers(summary)
    has_none = has_none and not any(found.labels & ~summary.labels.unidentified for summary, found in declared.items())
    for found in declared.values() if has_none else ():
        found.labels = 0
    inferences = decided or {summary.function.address: found.inferred for summary, found in declared.items()}
    return declared, Secrets(declared, summarizer.constants, SecretLengths(summarizer, inferences), has_none)


def _probed(policy: Policy) -> set[int]:
    """The entry points for which a run has shown what their handles hold, which is better than a guess."""
    return policy.named - {*policy.inferred} if policy.knows_readers else set()


def _stored_pointers(summary: Summary) -> list[ConditionalAssumption]:
    pointers = (Source.pointer_to(root) for root, _ in summary.facts if isinstance(root, Root))
    return [ConditionalAssumption(STORED_POINTERS, describe_bytes(pointer)) for pointer in pointers]


def _unfollowed(program: Program, policy: Policy, handles: Handles) -> Iterator[Finding]:
    def site(function: int, at: int, what: str, readers: Iterable[int], place: str | None) -> Iterator[Finding]:
        if names := [program.name(reader) for reader in readers if reader not in policy.inferred]:
            note = f"{what} is not followed into {', '.join(names[:_MOST_NAMED])}"
            options = " ".join(f"--function {quote(name)}" for name in names)
            advice = Advice(f"keep the options that you have, and add {options}", (policy_line("functions", *names),))
            yield Finding(function, at, "unanalysed", note, None, _ALL if policy.whole_file else advice, place)

    for writer, readers in handles.unfollowed():
        function, (holder, place) = writer.summary.function, _holder(writer.summary, writer)
        yield from site(function.address, function.address, f"the secret that it leaves in {holder}", readers, place)
    for (caller, at), targets in handles.undispatched.items():
        yield from site(caller, at, "the secret that it passes", targets, None)


def _unread_key(maker: Summary, layout: ObjectLayout | None) -> Finding:
    address, (holder, place) = maker.function.address, _holder(maker, layout)
    note = f"{holder} may be a key, and the file is too large to look for its readers in every export"
    line = policy_line("declassify", place)
    text = f"name a function that gets it with --function, or if none does, add to the policy: {line}"
    return Finding(address, address, "unanalysed", note, None, Advice(text, (line,)), place)


def _holder(writer: Summary, layout: ObjectLayout | None) -> tuple[str, str]:
    """Where a secret is left: in words, and as a place."""
    if layout is None or argument_index(layout.root) is None:
        return "its result", f"{writer.function.name}:return"
    return f"arg{layout.position}", f"{writer.function.name}:arg{layout.position}[:]"


def _takes_no_secret(program: Program, policy: Policy, reached: Iterable[Summary]) -> bool:
    """Whether it is a whole program for which no secret is named, and which reads no input that is secret."""
    if policy.main in (None, program.image.entry) or policy.named or policy.globals:
        return False
    read = (source for summary in reached for source in summary.labels.sources if source.kind == "stream")
    return not any(streams.is_secret(source, policy.inputs, inferred=True) for source in read)


def _unreached_reads(analysis: Analysis, policy: Policy) -> Iterator[Finding]:
    """A program's own system calls that read, in code to which no followed call leads.

    In a hardened file the copies make them, and the record has those that remain.
    """
    program = analysis.summarizer.program
    if policy.main and policy.inputs != () and not program.image.hardened:
        functions = {summary.function for summary in analysis.secrets.labels}
        for at, number in analysis.summarizer.linked.raw_reads.items():
            if number in syscalls.READS and not any(at in function.block_of for function in functions):
                yield Finding(program.xrefs.start_before(at) or at, at, "unanalysed", _UNREACHED_READ)


def _escapes(summary: Summary, secret: int, followed: Container[int | None]) -> Iterator[Escape]:
    extents: dict[int, Source] = {}
    for root, start, stop, value in summary.stores():
        index = argument_index(root)
        if index is not None and either(value.labels) & secret and root in summary.uses.pointers:
            old = extents.get(index, Source("span", root, start, stop))
            extents[index] = old._replace(start=min(old.start, start), stop=max(old.stop, stop))
    alone = {argument_index(root) for root, sure in summary.uses.pointers.items() if sure}
    for index, extent in extents.items():
        if index not in followed and (index in alone or not alone & extents.keys()):
            known = extent.start >= 0 and extent.stop - extent.start < 1 << 20
            extent = extent if known else extent._replace(start=0, stop=FAR)
            yield Escape(summary.function.name, f"{summary.function.name}:{describe_bytes(extent)}")
