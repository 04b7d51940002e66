"""Check one entry point of a library, with no harness."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from vectbin.policy.write import quoted
from vectbin.verification.checks import equivalence, timing
from vectbin.verification.checks.bulk import MOST_HEAP, Bulk, SideFailed
from vectbin.verification.checks.rejoin import compare_past_branches
from vectbin.verification.inputs.buffers import ArgSpan, Inputs, NewBuffer, describe, has_secret, name, secret_name
from vectbin.verification.inputs.search import Attempt
from vectbin.verification.inputs.subject import CallResult, Subject
from vectbin.verification.model import Check, Finished, SeenLeak, Timing
from vectbin.verification.tracer import abi, address_map
from vectbin.verification.tracer.failure import Failure, Stop, TooLong
from vectbin.verification.tracer.trace import Trace

_SECRETS, _FEWEST_SECRETS = 16, 4
_FILLS = 5
_STEP_BUDGET = 20_000_000
"""For the traces of one file on one choice of inputs."""


@dataclass(frozen=True)
class EntryCall:
    name: str
    function: int
    choices: Sequence[Attempt]
    sites: frozenset[int]
    returns: abi.Returns | None


@dataclass
class _Traces:
    secrets: int = _SECRETS
    steps: int = 0
    leaks: list[SeenLeak] = field(default_factory=list)
    reached: set[int] = field(default_factory=set)


def check_call(
    call: EntryCall, original: Subject, hardened: Subject, target: str | None, timed: bool, silent_stores: bool
) -> Finished:
    check = Check(call.name, target, tuple(describe(choice.inputs) for choice in call.choices))
    before, after = _Traces(), _Traces()
    try:
        if failure := call.choices[0].failure:
            raise _original_failed(call, call.choices[0].inputs, original, failure, 0)
        for choice in call.choices:
            compared = _compare_results(call, choice, original, hardened)
            check = replace(check, results_compared=check.results_compared + compared)
            with original.fork() as old, hardened.fork() as new:
                # With the real allocator. These calls also settle lazy set-up and learned bounds, before any trace.
                _compare_cases(call, choice, old, new, original.fork)
                _trace(call, choice.inputs, old, before, is_original=True)
                _trace(call, choice.inputs, new, after, is_original=False)
                if silent_stores and (settled := _with_results_in_place(call, choice.inputs, old)):
                    _trace(call, settled, old, before, is_original=True)
                    _trace(call, settled, new, after, is_original=False)
                if timed and choice is call.choices[0]:
                    check = replace(check, timing=_time(call, choice.inputs, old, new))
        if call.sites and not call.sites & before.reached:
            check = replace(check, misses_sites=True, remedy=_remedy(call, call.choices[0].inputs))
    except Stop as stop:
        check = stop.applied_to(check)
    check = replace(
        check,
        secrets_traced=after.secrets if after.steps and has_secret(call.choices[0].inputs) else 0,
        steps=after.steps,
        original_steps=before.steps,
        leaks=tuple(dict.fromkeys(after.leaks)),
        original_leaks=tuple(dict.fromkeys(before.leaks)),
    )
    return Finished(check, before.reached, after.reached)


def _compare_results(call: EntryCall, choice: Attempt, original: Subject, hardened: Subject) -> int:
    """How many runs agreed, in all that they allocated too."""

    @contextmanager
    def with_known_heap(subject: Subject) -> Iterator[Subject]:
        with subject.fork() as copy:
            copy.process.replace_allocator()
            yield copy

    with with_known_heap(original) as old, with_known_heap(hardened) as new:
        done, sample = _compare_cases(call, choice, old, new, partial(with_known_heap, original))
        is_worthwhile = has_secret(choice.inputs) and old.process.allocated() <= MOST_HEAP
        return done + (_compare_in_bulk(call, choice, old, new, sample) if is_worthwhile else 0)


def _compare_cases(
    call: EntryCall,
    choice: Attempt,
    old: Subject,
    new: Subject,
    pristine: Callable[[], AbstractContextManager[Subject]],
) -> tuple[int, tuple[CallResult, CallResult]]:
    """How many runs agreed, and the outcomes of the last."""
    inputs, bits = choice.inputs, abi.compared(call.returns, choice.leftovers)

    def run(subject: Subject, secret: int, fill: int) -> CallResult:
        try:
            subject.run(call.function, inputs, secret, fill)
        except Failure as failure:
            raise (_hardened_failed if subject is new else _original_failed)(
                call, inputs, subject, failure, secret
            ) from None
        return subject.outcome(inputs)

    cases = [*((secret, 0) for secret in range(_SECRETS)), *((fill, fill) for fill in range(1, _FILLS))]
    for done, case in enumerate(cases, 1):
        expected, found = run(old, *case), run(new, *case)
        if difference := equivalence.difference((old, new), expected, found, bits):
            with pristine() as again:
                for earlier in cases[:done]:
                    repeated = run(again, *earlier)
                if equivalence.difference((old, again), expected, repeated, bits):
                    raise Stop(problem="the original's results differ between two runs on the same inputs")
            raise _differs(call, difference, _case(inputs, case[0]))
        if old.process.allocated() > MOST_HEAP:
            break
    return done, (expected, found)


def _compare_in_bulk(
    call: EntryCall, choice: Attempt, old: Subject, new: Subject, sample: tuple[CallResult, CallResult]
) -> int:
    inputs, bits = choice.inputs, abi.compared(call.returns, choice.leftovers)
    try:
        agreed, difference = Bulk(call.function, inputs, bits, sample).compare((old, new), choice.steps)
    except SideFailed as side:
        blame = _hardened_failed if side.subject is new else _original_failed
        raise blame(call, inputs, side.subject, side.failure, None) from None
    if difference:
        raise _differs(call, difference, _case(inputs, None))
    return agreed


def _differs(call: EntryCall, difference: str, case: str) -> Stop:
    may_be_unused = difference.startswith(abi.RESULTS) and not call.returns
    hint = f'{_heading(call)}returns = "void"  # if so; or int, long, float, double\n'
    return Stop(difference=f"{difference}, {case}", remedy=hint if may_be_unused else None)


def _trace(call: EntryCall, inputs: Inputs, subject: Subject, found: _Traces, is_original: bool) -> None:
    secret = 0

    def traced(number: int, first: Trace | None = None) -> Trace:
        nonlocal secret
        secret = number
        return subject.trace(call.function, inputs, number, first)

    try:
        first = traced(0)
        count = max(min(_SECRETS, _STEP_BUDGET // max(first.steps, 1)), _FEWEST_SECRETS)
        found.secrets, found.steps = min(found.secrets, count), found.steps + first.steps
        later = [traced(number, first) for number in range(1, count if has_secret(inputs) else 0)]
        if any(trace.leaks for trace in later) and traced(0, first).leaks:
            raise Stop(problem="the trace differs between two runs on the same inputs")
        found.leaks += address_map.leaks(subject.image, later)
        reached = [trace.addresses for trace in (first, *later)]
        if not is_original and any(trace.has_parted for trace in later):
            rejoined = compare_past_branches(lambda number: [(trace := traced(number)), *trace.threads], count)
            found.leaks += address_map.leaks(subject.image, (trace for trace, _ in rejoined))
            reached = [compared for _, compared in rejoined]
    except Failure as failure:
        raise (_original_failed if is_original else _hardened_failed)(call, inputs, subject, failure, secret) from None
    found.reached |= subject.process.places.in_file(set[int]().union(*reached))


def _with_results_in_place(call: EntryCall, inputs: Inputs, original: Subject) -> Inputs | None:
    """The same, but the public buffers already hold what the first secret leaves there, so its stores are silent.

    None if the secret reaches no such buffer, or if the original does not take those bytes.
    """
    try:
        with original.fork() as copy:
            outcomes = []
            for secret in (0, _SECRETS - 2):
                copy.run(call.function, inputs, secret)
                outcomes.append(copy.outcome(inputs).memory)
            first, other = outcomes
            taken = {span.buffer for span in (*inputs.secret, *inputs.ranges, *inputs.values)}
            filled = (path for path in inputs.buffers().keys() - taken - {()} if first[path] != other[path])
            values = {ArgSpan(path, 0, len(first[path])): first[path] for path in filled}
            settled = replace(inputs, values={**inputs.values, **values})
            for secret in range(_SECRETS if values else 0):
                copy.run(call.function, settled, secret)
    except Failure:
        return None
    return settled if values else None


def _time(call: EntryCall, inputs: Inputs, old: Subject, new: Subject) -> Timing:
    try:
        return timing.time_calls(call.function, inputs, old, new)
    except Failure as failure:
        raise Stop(problem=f"a timed call {failure}") from None


def _case(inputs: Inputs, secret: int | None) -> str:
    numbers = describe(inputs)
    return f"with {'a random secret' if secret is None else secret_name(secret)}{f' and {numbers}' if numbers else ''}"


def _failure(inputs: Inputs, subject: Subject, failure: Failure, secret: int | None) -> str:
    if failure.touched is None:
        return f"{failure}, {_case(inputs, secret)}"
    place = subject.arena.explain(inputs, failure.touched) or f"address {failure.touched:#x}"
    if failure.touched == failure.at:
        return f'called {place}; give a function pointer the value "&SYMBOL"'
    return f"{failure}, on {place}, {_case(inputs, secret)}"


def _original_failed(call: EntryCall, inputs: Inputs, subject: Subject, failure: Failure, secret: int | None) -> Stop:
    return Stop(problem=f"the original {_failure(inputs, subject, failure, secret)}", remedy=_remedy(call, inputs))


def _hardened_failed(call: EntryCall, inputs: Inputs, subject: Subject, failure: Failure, secret: int | None) -> Stop:
    message = f"the hardened file {_failure(inputs, subject, failure, secret)}"
    if isinstance(failure, TooLong):
        return Stop(problem=message, remedy=_remedy(call, inputs))
    if "SIGILL" in message:
        message += "; it stops so when an input goes past a declared extent or bound"
        return Stop(difference=message, remedy=_remedy(call, inputs))
    return Stop(difference=message)


def _heading(call: EntryCall) -> str:
    return f"[[verify.calls]]\nfunction = {quoted(call.name)}\n"


def _remedy(call: EntryCall, inputs: Inputs) -> str:
    """What was tried, as policy lines to correct."""
    buffers = inputs.buffers()
    arguments = {span: inputs.values[span] for span in sorted(inputs.values) if not span.buffer and span.start < 128}
    sizes = [f"{name(span.pointee)} = {buffers[span.pointee]}" for span, v in arguments.items() if v == NewBuffer()]
    values = [f"{span} = {value}" for span, value in arguments.items() if isinstance(value, int)]
    fixed = {*inputs.ranges, *inputs.values}
    by_value = [f"{span} = [1, 255]" for span in inputs.secret if not span.buffer and span not in fixed]
    lines = [
        f"sizes = {{ {', '.join(sizes)} }}  # each buffer's bytes" if sizes else "",
        f"values = {{ {', '.join(values)} }}  # valid public values" if values else "",
        f"ranges = {{ {', '.join(by_value)} }}  # valid secret values" if by_value else "",
        '# ranges = { "arg0[0:4]" = [1, 255] }  # if only some secrets are valid' if sizes and not by_value else "",
        '# setup = ["foo_init(arg0, secret[16], 16)"]  # if a context must be prepared' if sizes else "",
    ]
    return _heading(call) + "".join(f"{line}\n" for line in lines if line)
