"""Follow a secret into a call through a descriptor that the caller chooses, as a generic cipher interface makes.

The call remains, since the descriptor may be the caller's own. But the file's tables of the same shape list what it
may otherwise reach, and each of those functions becomes an entry point. Applying them all at the call would mix up the
layouts of their contexts. One that dispatches in turn is only named: what it gets back from unknown code would make its
every pointer secret, and then those of all the others.
"""

from collections.abc import Container, Iterator

from vectbin.analysis.domain.place_names import argument_index, argument_root, by_value
from vectbin.analysis.domain.roots import ANYWHERE, Root
from vectbin.analysis.interproc.summary import Passed, Summary, is_bookkeeping
from vectbin.analysis.taint.evidence import claims_of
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
    claims = claims_of(callee)
    for bit, source in callee.labels.items():
        is_value = by_value(source) is not None
        index = by_value(source) if is_value else argument_index(source.root) if source.kind in IN_MEMORY else None
        if index is None or index >= len(arguments) or source.root in handles:
            continue
        # All that other unknown code may have touched counts as secret, and the call remains for that.
        mine = secrets.among(caller, caller.labels.settled(arguments[index][not is_value]))
        if mine and not (bit & claims.public or is_bookkeeping(callee, source)):
            found[bit] = Passed(caller, at, mine)
    return found


def _of_its_shape(tables: PointerTables, pointer: Root) -> set[int]:
    """The longest end of its path that any table has counts."""
    path = path_of(pointer) if argument_root(pointer) else ()
    tails = (path[skipped:] for skipped in range(len(path)) if ANYWHERE not in path[skipped:])
    functions = next(filter(None, map(tables.matching, tails)), set())
    return functions if len(functions) <= _MOST_TARGETS else set()
