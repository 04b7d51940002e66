"""Check one entry point of a library, with no harness."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vectbin.policy.write import quoted
from vectbin.verification import places, results, timing
from vectbin.verification.failure import Failure, TooLong
from vectbin.verification.inputs import Inputs, Pointer, describe, name, secret_name
from vectbin.verification.model import Check, Timing
from vectbin.verification.search import Attempt
from vectbin.verification.settings import Returns
from vectbin.verification.subject import Subject
from vectbin.verification.trace import Trace

_SECRETS, _FEWEST_SECRETS = 16, 4
_FILLS = 4
_STEP_BUDGET = 20_000_000
"""For the traces of one file on one choice of inputs."""


@dataclass(frozen=True)
class Call:
    name: str
    function: int
    choices: Sequence[Attempt]
    sites: frozenset[int]
    returns: Returns | None


@dataclass
class _Traces:
    secrets: int = _SECRETS
    steps: int = 0
    leaky: list[Trace] = field(default_factory=list)
    reached: set[int] = field(default_factory=set)


class _Stop(Exception):
    """Ends a check early."""

    def __init__(self, **fields: str | None) -> None:
        self.fields = fields


def check_call(
    call: Call, original: Subject, hardened: Subject, target: str | None, timed: bool
) -> tuple[Check, set[int]]:
    """The check, and the hardened file's instructions that ran."""
    check = Check(call.name, target, tuple(describe(choice.inputs) for choice in call.choices))
    before, after = _Traces(), _Traces()
    try:
        if failure := call.choices[0].failure:
            raise _original_failed(call, call.choices[0].inputs, original, failure, 0)
        for choice in call.choices:
            with original.fork() as old, hardened.fork() as new:
                # These calls also settle lazy set-up and learned bounds, before any trace.
                compared = _compare_results(call, choice, old, new, original)
                check = replace(check, results_compared=check.results_compared + compared)
                _trace(call, choice.inputs, old, before, is_original=True)
                _trace(call, choice.inputs, new, after, is_original=False)
                if timed and choice is call.choices[0]:
                    check = replace(check, timing=_time(call, choice.inputs, old, new))
        if call.sites and not call.sites & before.reached:
            check = replace(check, misses_sites=True, remedy=_remedy(call, call.choices[0].inputs))
    except _Stop as stop:
        check = replace(check, **stop.fields)  # type: ignore[arg-type]
    check = replace(
        check,
        secrets_traced=after.secrets if after.steps and _has_secret(call.choices[0].inputs) else 0,
        steps=after.steps,
        original_steps=before.steps,
        leaks=tuple(places.leaks(hardened.image, after.leaky)),
        original_leaks=tuple(places.leaks(original.image, before.leaky)),
    )
    return check, after.reached


def _has_secret(inputs: Inputs) -> bool:
    return bool(inputs.secret or inputs.ranges)


def _compare_results(call: Call, choice: Attempt, old: Subject, new: Subject, pristine: Subject) -> int:
    inputs, bits = choice.inputs, results.result_bits(call.returns, choice.left_file)
    cases = [(secret, secret // _SECRETS) for secret in range(_SECRETS * _FILLS)]
    for done, (secret, fill) in enumerate(cases):
        try:
            expected = old.run(call.function, inputs, secret, fill)
        except Failure as failure:
            raise _original_failed(call, inputs, old, failure, secret) from None
        try:
            found = new.run(call.function, inputs, secret, fill)
        except Failure as failure:
            raise _hardened_failed(call, inputs, new, failure, secret) from None
        if difference := results.difference((old, new), expected, found, bits):
            with pristine.fork() as again:
                try:
                    repeated = [again.run(call.function, inputs, *case) for case in cases[: done + 1]][-1]
                except Failure as failure:
                    raise _original_failed(call, inputs, again, failure, secret) from None
                if results.difference((old, again), expected, repeated, bits):
                    raise _Stop(problem="the original's results differ between two runs on the same inputs")
            is_register = not difference.startswith("arg") and not call.returns
            hint = f'{_heading(call)}returns = "void"  # if so; or int, long, float, double\n' if is_register else None
            raise _Stop(difference=f"{difference}, {_case(inputs, secret)}", remedy=hint)
    return len(cases)


def _trace(call: Call, inputs: Inputs, subject: Subject, found: _Traces, is_original: bool) -> None:
    secret, leaky = 0, []
    try:
        first = subject.trace(call.function, inputs, 0)
        count = max(min(_SECRETS, _STEP_BUDGET // max(first.steps, 1)), _FEWEST_SECRETS)
        found.secrets, found.steps = min(found.secrets, count), found.steps + first.steps
        found.reached |= subject.process.places.in_file(first.addresses)
        for secret in range(1, count if _has_secret(inputs) else 0):
            trace = subject.trace(call.function, inputs, secret, first)
            found.reached |= subject.process.places.in_file(trace.addresses)
            leaky += [trace] if trace.leaks else []
        if leaky and subject.trace(call.function, inputs, 0, first).leaks:
            raise _Stop(problem="the trace differs between two runs on the same inputs")
    except Failure as failure:
        raise (_original_failed if is_original else _hardened_failed)(call, inputs, subject, failure, secret) from None
    found.leaky += leaky


def _time(call: Call, inputs: Inputs, old: Subject, new: Subject) -> Timing:
    try:
        return timing.time_calls(call.function, inputs, old, new)
    except Failure as failure:
        raise _Stop(problem=f"a timed call {failure}") from None


def _case(inputs: Inputs, secret: int) -> str:
    numbers = describe(inputs)
    return f"with {secret_name(secret)}{f' and {numbers}' if numbers else ''}"


def _failure(inputs: Inputs, subject: Subject, failure: Failure, secret: int) -> str:
    if failure.touched is None:
        return f"{failure}, {_case(inputs, secret)}"
    place = subject.arena.explain(inputs, failure.touched) or f"address {failure.touched:#x}"
    return f"{failure}, on {place}, {_case(inputs, secret)}"


def _original_failed(call: Call, inputs: Inputs, subject: Subject, failure: Failure, secret: int) -> _Stop:
    return _Stop(problem=f"the original {_failure(inputs, subject, failure, secret)}", remedy=_remedy(call, inputs))


def _hardened_failed(call: Call, inputs: Inputs, subject: Subject, failure: Failure, secret: int) -> _Stop:
    message = f"the hardened file {_failure(inputs, subject, failure, secret)}"
    if isinstance(failure, TooLong):
        return _Stop(problem=message, remedy=_remedy(call, inputs))
    if "SIGILL" in message:
        message += "; it stops so when an input goes past a declared extent or bound"
        return _Stop(difference=message, remedy=_remedy(call, inputs))
    return _Stop(difference=message)


def _heading(call: Call) -> str:
    return f"[[verify.calls]]\nfunction = {quoted(call.name)}\n"


def _remedy(call: Call, inputs: Inputs) -> str:
    """What was tried, as policy lines to correct."""
    buffers = inputs.buffers()
    arguments = {span: inputs.values[span] for span in sorted(inputs.values) if not span.buffer and span.start < 128}
    sizes = [f"{name(span.pointee)} = {buffers[span.pointee]}" for span, v in arguments.items() if v == Pointer()]
    values = [f"{span} = {value}" for span, value in arguments.items() if isinstance(value, int)]
    by_value = [f"{span} = [1, 255]" for span in inputs.secret if not span.buffer and span not in inputs.ranges]
    lines = [
        f"sizes = {{ {', '.join(sizes)} }}  # each buffer's bytes" if sizes else "",
        f"values = {{ {', '.join(values)} }}  # valid public values" if values else "",
        f"ranges = {{ {', '.join(by_value)} }}  # valid secret values" if by_value else "",
        '# ranges = { "arg0[0:4]" = [1, 255] }  # if only some secrets are valid' if sizes and not by_value else "",
        '# setup = ["foo_init(arg0, secret[16], 16)"]  # if a context must be prepared' if sizes else "",
    ]
    return _heading(call) + "".join(f"{line}\n" for line in lines if line)
