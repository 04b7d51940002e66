"""In a whole-file run on a library, the calls that only hand a caller's data back to a function that it supplied.

Such a function is one of the file's, and then an entry point whose data is secret anyway. Or it is the caller's own
code, for which one site remains. A call is a site of its own if the pointer is secret, or if a value that the file made
from secret data is passed, since that entry point may take it for a length.
"""

from collections.abc import Iterator

from vectbin.analysis.domain.labels import either
from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.models import imports
from vectbin.analysis.models.libc import Allocate
from vectbin.analysis.taint.entry_points import stands_alone
from vectbin.analysis.taint.evidence import claims_of
from vectbin.analysis.taint.propagate import Secrets
from vectbin.cfg.recover import Program
from vectbin.policy.model import Policy

_LOADERS = ("dlsym", "dlvsym")
_HARMLESS = ("free", "stdin", "stdout", "stderr", "environ", *imports.BLOCK_MOVES)


def handed_back(program: Program, policy: Policy, secrets: Secrets, is_first: bool) -> Iterator[tuple[Summary, int]]:
    """Each with the call's address. A later scan knows less of the values, and the first has kept those sites."""
    if not policy.infers_all or program.image.is_program or _holds_foreign_code(program):
        return
    data = _data(secrets) if is_first else {}
    for summary, secret in secrets.labels.items():
        for at, (pointer, passed) in summary.callbacks.items():
            settled = summary.labels.settled
            if not (either(settled(pointer)) & secret or either(settled(passed)) & data.get(summary, 0)):
                yield summary, at


def _data(secrets: Secrets) -> dict[Summary, int]:
    """The secret labels, without those that only stand for an entry point's arguments as the caller chose them."""
    found = {summary: secret & summary.labels.unidentified for summary, secret in secrets.labels.items()}
    for entry, secret in secrets.entries.items():
        found[entry] |= secret & ~(claims_of(entry).values & ~entry.uses.table_index)
    for summary in callers_first(secrets.entries):
        for call in summary.all_calls:
            passed = sum(bit for bit, mine in call.passed.items() if either(mine) & found[summary])
            found[call.callee] |= passed & secrets.labels[call.callee]
    for call in (call for summary in secrets.labels for call in summary.closing):
        found |= {summary: secrets.labels[summary] for summary in callers_first([call.callee])}
    return found


def _holds_foreign_code(program: Program) -> bool:
    """Whether the file itself may put another module's function in such a pointer."""
    for address, slot in program.image.relocations.items():
        if slot.kind != "symbol" or slot.target is not None or not (name := slot.symbol):
            continue
        users = program.xrefs.slot_users.get(address)
        is_only_called = users is not None and all(calls for _, calls in users)
        is_runtime = name.startswith("_") and not name.startswith("_Z")
        is_harmless = is_runtime or name in _HARMLESS or isinstance(imports.model_of(name), Allocate)
        if name in _LOADERS or not (is_only_called or is_harmless):
            return True
    return not stands_alone(program)
