"""Check one entry point of a library, with no harness."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from vectbin.policy.write import quoted
from vectbin.results.evidence import Check
from vectbin.verification.checks import equivalence, timing
from vectbin.verification.checks.bulk import MOST_HEAP, Bulk
from vectbin.verification.checks.endings import Finished, Stop, failed
from vectbin.verification.checks.leaks import LeakSearch, TraceBudget, finished
from vectbin.verification.inputs.buffers import ArgSpan, Inputs, NewBuffer, describe, has_secret, name, secret_name
from vectbin.verification.inputs.search import Attempt
from vectbin.verification.inputs.subject import CallOutput, Subject
from vectbin.verification.tracer import abi
from vectbin.verification.tracer.failure import Failure
from vectbin.verification.tracer.trace import Recording

_SECRETS, _FILLS = 16, 5
_BUDGET = TraceBudget(fewest=4, most=_SECRETS, steps=20_000_000)
"""For one file on one choice of inputs."""


@dataclass(frozen=True)
class EntryCall:
    name: str
    function: int
    choices: Sequence[Attempt]
    sites: frozenset[int]


def check_call(
    call: EntryCall, original: Subject, hardened: Subject, target: str | None, timed: bool, silent_stores: bool
) -> Finished:
    check, best = Check(call.name, target, tuple(describe(choice.inputs) for choice in call.choices)), call.choices[0]
    before, after = LeakSearch(original.image, False), LeakSearch(hardened.image, True)
    try:
        if best.failure:
            with _blame(call, best.inputs, 0, original):
                raise best.failure
        for choice in call.choices:
            compared = _compare_results(call, choice, original, hardened)
            check = replace(check, results_compared=check.results_compared + compared)
            with original.fork() as old, hardened.fork() as new:
                # With the real allocator. These calls also settle lazy set-up and learned bounds, before any trace.
                _compare_cases(call, choice, old, new, original.fork)
                _trace(call, choice.inputs, (old, before), (new, after))
                if silent_stores and (settled := _with_results_in_place(call, choice.inputs, old)):
                    _trace(call, settled, (old, before), (new, after))
                if timed and choice is best:
                    check = replace(check, timing=timing.time_calls(call.function, choice.inputs, old, new))
        if call.sites and not call.sites & before.reached:
            check = replace(check, misses_sites=True, remedy=_remedy(call, best.inputs))
    except Stop as stop:
        check = stop.applied_to(check)
    return finished(check, before, after if has_secret(best.inputs) else replace(after, secrets=0))


def _compare_results(call: EntryCall, choice: Attempt, original: Subject, hardened: Subject) -> int:
    """How many runs agreed, in all that they allocated too."""

    @contextmanager
    def with_known_heap(subject: Subject) -> Iterator[Subject]:
        with subject.fork() as copy:
            copy.process.replace_allocator()
            yield copy

    with with_known_heap(original) as old, with_known_heap(hardened) as new:
        done, sample = _compare_cases(call, choice, old, new, partial(with_known_heap, original))
        if not has_secret(choice.inputs) or old.process.allocated() > MOST_HEAP:
            return done
        blame = partial(_blame, call, choice.inputs, None)
        bulk = Bulk(call.function, choice.inputs, choice.compared, (old, new), sample, blame)
        agreed, difference = bulk.compare(choice.steps)
    if difference:
        raise _differs(call, choice.inputs, None, difference)
    return done + agreed


def _compare_cases(
    call: EntryCall,
    choice: Attempt,
    old: Subject,
    new: Subject,
    pristine: Callable[[], AbstractContextManager[Subject]],
) -> tuple[int, tuple[CallOutput, CallOutput]]:
    """How many runs agreed, and the results of the last."""

    def run(subject: Subject, secret: int, fill: int) -> CallOutput:
        with _blame(call, choice.inputs, secret, subject):
            return subject.run(call.function, choice.inputs, secret, fill)

    cases = [*((secret, 0) for secret in range(_SECRETS)), *((fill, fill) for fill in range(1, _FILLS))]
    for done, case in enumerate(cases, 1):
        expected, found = run(old, *case), run(new, *case)
        if difference := equivalence.difference((old, new), expected, found, choice.compared):
            with pristine() as again:
                for earlier in cases[:done]:
                    repeated = run(again, *earlier)
                if equivalence.difference((old, again), expected, repeated, choice.compared):
                    raise Stop(problem="the original's results differ between two runs on the same inputs")
            raise _differs(call, choice.inputs, case[0], difference)
        if old.process.allocated() > MOST_HEAP:
            break
    return done, (expected, found)


def _trace(call: EntryCall, inputs: Inputs, *sides: tuple[Subject, LeakSearch]) -> None:
    def record(subject: Subject, secret: int, recording: Recording) -> None:
        with _blame(call, inputs, secret, subject):
            subject.record(call.function, inputs, secret, recording)

    for subject, search in sides:
        search.compare(partial(record, subject), _BUDGET, has_secret(inputs))


def _with_results_in_place(call: EntryCall, inputs: Inputs, original: Subject) -> Inputs | None:
    """The same, but the public buffers already hold what the first secret leaves there, so its stores are silent.

    None if the secret reaches no such buffer, or if the original does not take those bytes.
    """
    try:
        with original.fork() as copy:
            first, other = (copy.run(call.function, inputs, secret).memory for secret in (0, _SECRETS - 2))
            taken = {span.buffer for span in (*inputs.secret, *inputs.ranges, *inputs.values)}
            filled = (path for path in inputs.buffers().keys() - taken - {()} if first[path] != other[path])
            values = {ArgSpan(path, 0, len(first[path])): first[path] for path in filled}
            settled = replace(inputs, values={**inputs.values, **values})
            for secret in range(_SECRETS if values else 0):
                copy.run(call.function, settled, secret)
    except Failure:
        return None
    return settled if values else None


def _case(inputs: Inputs, secret: int | None) -> str:
    numbers = describe(inputs)
    return f"with {'a random secret' if secret is None else secret_name(secret)}{f' and {numbers}' if numbers else ''}"


def _differs(call: EntryCall, inputs: Inputs, secret: int | None, difference: str) -> Stop:
    may_be_unused = difference.startswith(abi.RESULTS) and not inputs.returns
    hint = f'{_heading(call)}returns = "void"  # if so; or int, long, float, double\n'
    return Stop(difference=f"{difference}, {_case(inputs, secret)}", remedy=hint if may_be_unused else None)


@contextmanager
def _blame(call: EntryCall, inputs: Inputs, secret: int | None, subject: Subject) -> Iterator[None]:
    """End the check if a run of this file fails."""
    try:
        yield
    except Failure as failure:
        what = f"{failure}, {_case(inputs, secret)}"
        if failure.touched is not None:
            place = subject.arena.explain(inputs, failure.touched) or f"address {failure.touched:#x}"
            what = f"{failure}, on {place}, {_case(inputs, secret)}"
            if failure.touched == failure.at:
                what = f'called {place}; give a function pointer the value "&SYMBOL"'
        raise failed(subject.is_hardened, failure, what, _remedy(call, inputs)) from None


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
