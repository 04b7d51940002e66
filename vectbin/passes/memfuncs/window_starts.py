"""How a stand-in gets the public address of a window."""

from collections.abc import Iterator
from dataclasses import dataclass

from vectbin.analysis.bounds.address_split import Sum
from vectbin.analysis.bounds.extents import Evidence, Reach
from vectbin.analysis.bounds.terms import Term
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.codegen.stub import Assignment, Stub, Virtual
from vectbin.ir import registers
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memory.table_base import Base

_OF_THE_FILE = (Kind.IMAGE, Kind.FIXED)


@dataclass
class _Parked(Base):
    """An address that waits in an SSE register, so that the stand-in needs no AVX-512."""

    number: int = 0

    @property
    def reads(self) -> int:
        return registers.bits(registers.vector_parts(self.number))

    def compute(self, assigned: Assignment, into: Virtual, spare: Virtual) -> list[str]:
        return [f"movq {assigned.name(into)}, xmm{self.number}", f"add {assigned.name(into)}, {self.constant}"]


def start_of(bench: BlockContext, position: int, pointer: Term, root: Root, offset: int, parking: int | None) -> Base:
    """The address `offset` from `root`. The block may overwrite xmm`parking` anywhere. Raises Refusal."""
    terms = bench.terms
    start, near = Sum({}, offset, int(root.kind is Kind.IMAGE)), None if root.kind in _OF_THE_FILE else root
    is_lost = near and terms.register_near(root, position, bench.live[position]) is None
    kept = bench.extents.kept_pointer(terms, position, root) if is_lost else None
    if is_lost and kept is None:
        for earlier in reversed(range(position)) if parking is not None else ():
            if held := terms.register_near(root, earlier, bench.live[earlier]):
                assert parking is not None
                return _park(parking, held[0], earlier, offset - held[1])
        for term in _ingredients(pointer):
            place = term.value.place
            if place and place[0] == root and not term.secret and not term.transient:
                start, near = Sum({term: 1}, offset - place[1]), None
    return bench.base(Reach(start, near, 0, 1, None, pointer.value, Evidence.READABLE, None, kept), position)


def _park(number: int, location: int, position: int, offset: int) -> Base:
    line = f"movq xmm{number}, {registers.general_name(location)}"
    parked = _Parked(offset, False, number=number)
    parked.captures[position] = [Stub(lambda _: [line], (), 0, 1 << location | parked.reads)]
    return parked


def _ingredients(term: Term) -> Iterator[Term]:
    """The term, and then the pointers that were added up to make it."""
    yield term
    for arg in term.args if term.op in ("add", "sub") else ():
        yield from _ingredients(arg) if arg.value.pointers else ()
