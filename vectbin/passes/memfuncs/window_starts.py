"""How a stand-in gets the public address of a window."""

from collections.abc import Iterator
from dataclasses import dataclass

from vectbin.analysis.bounds.address_split import Sum
from vectbin.analysis.bounds.extents import Reach, Readability
from vectbin.analysis.bounds.terms import Term
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import Operand, general, xmm
from vectbin.ir import registers
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.table_base import TableBase

_OF_THE_FILE = (Kind.IMAGE, Kind.FIXED)


@dataclass
class _Parked(TableBase):
    """An address that waits in an SSE register, so that the stand-in needs no AVX-512."""

    number: int = 0

    def compute(self, code: Builder, total: Operand, part: Operand) -> None:
        code.put("movq", total, xmm(self.number))
        code.put("add", total, self.constant)


def start_of(
    context: BlockContext, position: int, pointer: Term, root: Root, offset: int, parking: int | None
) -> TableBase:
    """The address `offset` from `root`. The block may overwrite xmm`parking` anywhere. Raises Refusal."""
    terms = context.terms
    start, near = Sum({}, offset, int(root.kind is Kind.IMAGE)), None if root.kind in _OF_THE_FILE else root
    is_lost = near and terms.register_near(root, position, context.live[position]) is None
    kept = context.extents.kept_pointer(terms, position, root) if is_lost else None
    if is_lost and kept is None:
        for earlier in reversed(range(position)) if parking is not None else ():
            if held := terms.register_near(root, earlier, context.live[earlier]):
                assert parking is not None
                return _park(parking, held[0], earlier, offset - held[1])
        for term in _ingredients(pointer):
            place = term.value.place
            if place and place[0] == root and not term.secret and not term.transient:
                start, near = Sum({term: 1}, offset - place[1]), None
    return context.base(Reach(start, near, 0, 1, None, pointer.value, Readability.READABLE, None, kept), position)


def _park(number: int, location: int, position: int, offset: int) -> TableBase:
    code = Builder()
    code.put("movq", xmm(number), general(location))
    return _Parked(offset, False, captures={position: [code.stub(registers.EVERYTHING)]}, number=number)


def _ingredients(term: Term) -> Iterator[Term]:
    """The term, and then the pointers that were added up to make it."""
    yield term
    for arg in term.args if term.op in ("add", "sub") else ():
        yield from _ingredients(arg) if arg.value.pointers else ()
