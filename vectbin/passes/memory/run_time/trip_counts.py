"""The pass that computes, on the way into a loop, how often its decoys must go round."""

from contextlib import suppress

from vectbin.analysis.bounds.run_time.trip_counts import TripCount
from vectbin.codegen.builder import Builder
from vectbin.codegen.inst import SCOPE_BYTES
from vectbin.codegen.outcomes import Outcome
from vectbin.codegen.reasons import Refusal
from vectbin.codegen.stub import Stub
from vectbin.passes.linearize import area
from vectbin.passes.linearize.loops import PATIENCE
from vectbin.passes.memory.flags import keeping_flags
from vectbin.passes.memory.run_time.arithmetic import evaluate
from vectbin.passes.memory.run_time.outer_frame import FrameUser
from vectbin.passes.memory.run_time.sources import Sources
from vectbin.passes.unit import Unit


def compute_trip_counts(unit: Unit) -> dict[int, Outcome]:
    """A loop whose count cannot be computed keeps the bound that it has."""
    for plan in () if unit.options.channels else unit.plans:
        for head, bound in plan.bounds.items():
            with suppress(Refusal):
                if bound.computed:
                    unit.rewritten.trip_counts[head] = _stub(unit, bound.computed)
    return {}


def _stub(unit: Unit, count: TripCount) -> Stub:
    """It leaves the count on the region's stage. Raises Refusal."""
    sources = Sources(FrameUser(unit.rewritten, unit.extents), count.moment, [count.form]).install()
    code, live = Builder(), unit.rewritten.live[count.moment.operation.address]
    total, spare = code.general("table"), code.general("offset")
    with keeping_flags(code, live):
        evaluate(code, count.form, sources, total)
        code.put("mov", spare.at(32), 0)
        code.put("test", total, total)
        code.put("cmovs", total, spare)
        if count.in_bits:
            code.put("lea", total, total + total + 1)
            code.put("bsr", total, total)
        else:
            code.put("mov", spare.at(32), PATIENCE)
            code.put("cmp", total, spare)
            code.put("cmova", total, spare)
    code.put("mov", SCOPE_BYTES + area.STAGE, total)
    return code.stub(live)
