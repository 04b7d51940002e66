"""Compute an extent's start, span and stride at its site."""

from collections.abc import Mapping
from dataclasses import dataclass

from vectbin.analysis.bounds.extents import Extents, Reach
from vectbin.analysis.bounds.run_time.extent import RunTimeExtent
from vectbin.analysis.bounds.run_time.polynomials import Symbol
from vectbin.codegen.builder import Builder
from vectbin.codegen.decode import address_of
from vectbin.codegen.inst import Operand
from vectbin.codegen.rewritten import Rewritten
from vectbin.ir.instruction import Operation
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.run_time.arithmetic import evaluate
from vectbin.passes.memory.run_time.growth import Narrowing
from vectbin.passes.memory.run_time.outer_frame import FrameUser
from vectbin.passes.memory.run_time.sources import Source, Sources
from vectbin.passes.memory.run_time.witnesses import Covered
from vectbin.passes.memory.table_base import TableBase

MAX_SPAN = 1 << 30
"""Offsets are dwords in a sweep. A longer extent counts as empty, and so does one of negative length."""


def prepare(rewritten: Rewritten, extents: Extents, extent: RunTimeExtent) -> Sources | Covered:
    """What a `RunTimeBase` needs to have installed. Raises Refusal."""
    frame = FrameUser(rewritten, extents)
    if extent.witnesses:
        return Covered(frame, extent.moment, extent.witnesses)
    return Sources(frame, extent.moment, filter(None, (extent.start, extent.span, extent.stride)))


@dataclass(kw_only=True)
class RunTimeBase(TableBase):
    reach: Reach
    operation: Operation
    found: Mapping[Symbol, Source] | Operand | TableBase
    """The values that its extent is computed from, the address of what its witnesses have covered, or a fixed start."""
    narrowing: Narrowing | None
    live: int

    @property
    def has_rows(self) -> bool:
        return bool(self.reach.run_time and self.reach.run_time.stride)

    def locate(self, code: Builder, operation: Operation) -> None:
        with keeping_flags(code, self.live):
            self.set_roles(code)

    def set_roles(self, code: Builder) -> None:
        """`address`, `table`, `offset`, `span`, and for rows `stride`. A table that no witness has covered is null."""
        address, table, offset, span = map(code.general, ("address", "table", "offset", "span"))
        code.put("lea", address, address_of(self.operation.instruction))
        if isinstance(self.found, TableBase):
            self.found.compute(code, table, offset)
            code.put("mov", span.at(32), self.reach.span)
        elif isinstance(self.found, Operand):
            code.put("mov", table, self.found)
            code.put("mov", span, self.found + 8)
            code.put("sub", span, table)
            code.put("sub", span, self.operation.access.memory[0].size)
            code.put("and", span, -self.reach.step)
            _limit(code, span, 0)
            code.put("cmova", table, offset)
        else:
            self._evaluate(code, self.found)
        if self.narrowing:
            self.narrowing.narrow(code, self.reach.step)
        code.put("mov", offset, address)
        code.put("sub", offset, table)

    def _evaluate(self, code: Builder, found: Mapping[Symbol, Source]) -> None:
        extent = self.reach.run_time
        assert extent is not None
        evaluate(code, extent.start, found, code.general("table"))
        evaluate(code, extent.span, found, code.general("span"))
        if extent.stride:
            evaluate(code, extent.stride - 1, found, code.general("stride"))
            _limit(code, code.general("stride"), MAX_SPAN)
            code.put("add", code.general("stride"), 1)
        _limit(code, code.general("span"), 0)


def _limit(code: Builder, value: Operand, instead: int) -> None:
    code.put("mov", code.general("offset").at(32), instead)
    code.put("cmp", value, MAX_SPAN)
    code.put("cmova", value, code.general("offset"))
