"""Follow a secret into a call through a descriptor that the caller chooses, as a generic cipher interface makes.

The call remains, since the descriptor may be the caller's own. But the file's tables of the same shape list what it
may otherwise reach, and each of those functions becomes an entry point. Applying them all at the call would mix up the
layouts of their contexts.
"""

from collections.abc import Container, Iterator

from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.place_names import argument_index, argument_root, by_value
from vectbin.analysis.domain.roots import ANYWHERE, Root
from vectbin.analysis.interproc.summary import Passed, Summary, is_bookkeeping
from vectbin.analysis.taint.layouts import IN_MEMORY, path_of
from vectbin.analysis.taint.propagate import Secrets
from vectbin.cfg.pointer_tables import PointerTables

_MOST_TARGETS = 32
"""Tables that have the shape and list more functions than this are of several types."""


def dispatches(secrets: Secrets, tables: PointerTables) -> Iterator[tuple[Summary, int, int]]:
    """The caller, the call and each possible target, where a secret is in reach."""
    for caller in secrets.labels:
        for at, call in caller.unknown_calls.items():
            if secrets.among(caller, caller.observed.get((at, "call"), 0)):
                targets = {target for pointer in call.pointers for target in _of_its_shape(tables, pointer)}
                yield from ((caller, at, target) for target in sorted(targets))


def handed(secrets: Secrets, caller: Summary, at: int, callee: Summary, handles: Container[Root]) -> dict[int, Passed]:
    """The callee's labels that get a secret. What lies in its arguments that are `handles` is known more exactly."""
    found, arguments = {}, caller.unknown_calls[at].arguments
    # What other unknown code returned or stored may be anything, and is most likely a status or a length.
    vague = caller.labels.where(lambda source: source.kind == "reach")
    for bit, source in callee.labels.items():
        is_data = source.kind in IN_MEMORY and source.root not in handles and not is_bookkeeping(callee, source)
        index = by_value(source) if not is_data else argument_index(source.root)
        if index is not None and index < len(arguments):
            value, behind = map(caller.labels.settled, arguments[index])
            if mine := secrets.among(caller, behind if is_data else 0 if either(value) & vague else value):
                found[bit] = Passed(caller, at, mine)
    return found


def _of_its_shape(tables: PointerTables, pointer: Root) -> set[int]:
    """The longest end of its path that any table has counts."""
    path = path_of(pointer) if argument_root(pointer) else ()
    tails = (path[skipped:] for skipped in range(len(path)) if ANYWHERE not in path[skipped:])
    functions = next(filter(None, map(tables.matching, tails)), set())
    return functions if len(functions) <= _MOST_TARGETS else set()
