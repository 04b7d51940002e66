"""The second scan: analyse the output afresh, and account for everything that it finds."""

from collections.abc import Callable
from dataclasses import replace

from vectbin.analysis.findings import Analysis, Finding, analyse
from vectbin.elf.image import Image
from vectbin.elf.read import parse
from vectbin.emit.link import Output
from vectbin.errors import InputError, InternalError
from vectbin.plan import Plan
from vectbin.policy.model import Policy
from vectbin.program.recover import Program
from vectbin.rewrite.outcomes import Replaced, Swept
from vectbin.rewrite.stub import Refusal
from vectbin.rewrite.tags import is_declared

_UNCONFIRMED = "the second scan could not show it to be free of secrets"


def recheck(
    image: Image, policy: Policy, first: Analysis, plan: Plan, output: Output, progress: Callable[[int, int], None]
) -> list[Finding]:
    """What the second scan finds in the program's own instructions and the first did not, by old address.

    Raises InternalError if added code leaks, or if the access of a hardened site can still run. In a
    function that leaks anyway, where taint spreads more than it should, doubt about added code only withdraws the
    claims in `plan`.
    """
    try:
        hardened = parse(image.path, output.data)
    except InputError as error:
        raise InternalError(f"the output cannot be read back: {error}") from None
    barriers = {at for start, end, _, mark in output.marks if mark.role == "barrier" for at in range(start, end)}
    program = Program(hardened, barriers, first.summarizer.program.proposals)
    entries = tuple(output.entries.get(entry, entry) for entry in first.entries)
    decided = {output.entries.get(entry, entry): fields for entry, fields in first.decided.items()}
    second = analyse(program, _moved(policy, output.entries), entries, progress, decided)

    settled = {(f.address, f.channel) for f in first.findings if isinstance(plan.outcome(f), Swept | Replaced)}
    remaining = {(f.address, f.channel) for f in first.findings if not isinstance(plan.outcome(f), Swept | Replaced)}
    leaking = {f.function for f in first.findings if not isinstance(plan.outcome(f), Swept | Replaced)}
    news, doubted = {}, set()
    for finding in second.findings:
        function, mark = output.mark_at(finding.address) or (finding.function, None)
        address = mark.origin if mark else finding.address
        if mark and is_declared(mark.tags, finding.channel, program.operation(finding.address)):
            continue
        added = mark is not None and mark.role == "added"
        if (address, finding.channel) in remaining and not (added and finding.channel in ("load", "store")):
            continue
        if added and function in leaking:
            doubted.add(function)
            continue
        if added or (address, finding.channel) in settled:
            where = f"the code added for {address:#x}" if added else f"the hardened site at {address:#x}"
            text = program.operation(finding.address).text
            raise InternalError(f"the second scan found a secret {finding.channel} in {where}: {text}")
        function = function if mark or function in first.functions else address
        news[address, finding.channel] = Finding(function, address, finding.channel, finding.note or _UNCONFIRMED)
    for key, outcome in plan.outcomes.items():
        if key[0] in doubted and isinstance(outcome, Swept | Replaced):
            plan.outcomes[key] = Refusal("it was rewritten, but the second scan could not confirm the result")
    return list(news.values())


def _moved(policy: Policy, entries: dict[int, int]) -> Policy:
    secrets, public = (
        tuple(replace(argument, function=entries.get(argument.function, argument.function)) for argument in arguments)
        for arguments in (policy.secrets, policy.public)
    )
    return Policy(tuple(entries.get(function, function) for function in policy.inferred), secrets, public)
