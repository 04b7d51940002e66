"""An entry point's output buffer may be its input buffer, so that it reads back the secrets that it wrote."""

from vectbin.analysis.domain.labels import Source, direct, either
from vectbin.analysis.domain.place_names import argument_root
from vectbin.analysis.domain.roots import Root
from vectbin.analysis.interproc.summary import EntrySecrets, Summary, is_bookkeeping


def overwritten(summary: Summary, secret: int, declared: EntrySecrets) -> int:
    """The labels of the data behind one argument that is read after `secret` may have been stored behind another."""
    if declared.are_apart:
        return 0
    read = summary.labels.among(direct(summary.uses.late) & ~secret & ~declared.public)
    late = {bit: source for bit, source in read if _is_data(summary, source) and source not in declared.inferred}
    stores = [store for store in summary.stores() if argument_root(store[0])] if late else []
    found = 0
    while True:
        written = {store[:3] for store in stores if either(store[3].labels) & (secret | found)}
        hit = sum(bit for bit, source in late.items() if any(_may_hit(summary, source, *store) for store in written))
        if hit == found:
            return found
        found = hit


def _is_data(summary: Summary, source: Source) -> bool:
    """The scalars of a structure are not. It shows as one by a field that is bookkeeping."""
    if argument_root(source.root) is None:
        return False
    if source.kind == "field":
        return not any(is_bookkeeping(summary, other) for other in summary.labels.sources if other.root == source.root)
    return source.kind in ("span", "reach") and source.root in summary.uses.pointers


def _may_hit(summary: Summary, source: Source, root: Root, start: int, stop: int) -> bool:
    """A buffer does not hold the structure that leads to it, and of two terms of one address only one is a pointer."""
    if source.root in root.lineage() or root in source.root.lineage():
        return False
    if any(root in terms and source.root in terms for terms in summary.uses.sums):
        return False
    return source.kind != "field" or (start < source.stop and source.start < stop)
