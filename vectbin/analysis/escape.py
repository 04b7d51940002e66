"""Whether another thread or a signal handler may have the address of a frame or of a fresh allocation."""

from collections.abc import Iterator

from vectbin.analysis.roots import FAR, Kind, Root
from vectbin.analysis.state import State


def escaped_from(state: State, root: Root) -> int:
    """The lowest offset of an object that is within others' reach, or FAR. `state` is that of a run with taint.

    Such a run follows pointers through memory and callees. An address has escaped once it was stored outside the
    stack, or was within reach of unknown code, which is taken to leave pointers of its own there.
    """
    return min(_exposed(state, root), default=FAR)


def _exposed(state: State, root: Root) -> Iterator[int]:
    for holder, contents in state.objects.items():
        if holder == root:
            for (start, _), smear in contents.smears.items():
                if any(target.kind is Kind.HEAP for target, _ in smear.value.pointers):
                    yield start
        elif not holder.is_local:
            stored = [cell.value for cell in contents.cells(-FAR, FAR)] + [x.value for x in contents.smears.values()]
            yield from (offsets.low for value in stored for target, offsets in value.pointers if target == root)
