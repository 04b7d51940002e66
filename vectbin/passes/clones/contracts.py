"""Find a callee's contract, from a strict run of its clone."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import or_

from iced_x86 import MemorySizeExt

from vectbin.analysis.bounds.ownership import Ownership, joined
from vectbin.analysis.domain import roots
from vectbin.analysis.domain.roots import FRAME, Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.interp.contracts import Touched, touched
from vectbin.analysis.interp.strict import StrictRun
from vectbin.analysis.models.imports import STAND_INS
from vectbin.analysis.models.libc import BlockFunction, StringFunction
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.ir import registers
from vectbin.ir.contract import ArgumentBytes, Contract
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.liveness import SCRATCH_BY_ABI, live_before, named_in
from vectbin.ir.registers import ARGUMENTS, RCX, RDI, RSI
from vectbin.passes.linearize.area import names_zmm
from vectbin.passes.linearize.facts import Facts
from vectbin.passes.linearize.frame import Frame
from vectbin.passes.linearize.inline import CLONE_TOP
from vectbin.passes.linearize.region import Region

_SMALL = 80
"""Instructions. The way into a clone and out of it takes about as many."""
_BY_STAND_IN = registers.CALLER_SAVED & ~SCRATCH_BY_ABI


def may_access(run: StrictRun, region: Region) -> list[ArgumentBytes]:
    """Raises Refusal if it may store elsewhere than in its frame or a bounded part of an argument's object."""
    spans: dict[tuple[int, bool], list[tuple[int, int]]] = defaultdict(list)
    for block in (block for block in region.blocks.values() if block.address in run.entering):
        for operation, state in run.replay(block):
            for access in _accesses(run, block, operation, state):
                for register, start, stop, writes in _in_arguments(access, operation.address):
                    spans[register, writes].append((start, stop))
    return [
        ArgumentBytes(register, *span, writes)
        for (register, writes), found in sorted(spans.items())
        for span in (joined(found) if writes else [(min(found)[0], max(stop for _, stop in found))])
    ]


def contract_of(facts: Facts, region: Region) -> Contract:
    """Raises Refusal."""
    if names_zmm(facts.function):
        raise Refusal(Reason.CLONE_WIDE)
    body, may = region.blocks[region.entry].successors[-1], may_access(facts.real, region)
    ownership = Ownership(facts.views, {})
    must = [
        ArgumentBytes(register, *span, writes)
        for register, writes in dict.fromkeys((access.register, access.writes) for access in may)
        for span in ownership.sure_spans(body, Root(Kind.INPUT, register), writes)
    ]
    is_small = sum(len(block.operations) for block in region.blocks.values()) <= _SMALL and not region.clone_calls()
    stack = 8 + CLONE_TOP - Frame(facts, region).shallowest(body)
    changes = reduce(or_, map(_changed_by, region.blocks.values()), registers.FLAGS) & ~(1 << registers.RSP)
    names = named_in(facts.function)
    reads, keeps = (live_before(facts.function, 0, on_return=live)[body] for live in (0, registers.EVERYTHING))
    return Contract(
        tuple(may), tuple(must), changes, names, reads, keeps, stack, frozenset(region.interposable), is_small
    )


def _changed_by(block: Block) -> int:
    called = block.contract.changes if block.contract else _BY_STAND_IN * (block.ending is Ending.CALL)
    return reduce(or_, (operation.access.writes for operation in block.operations), called)


def _in_arguments(access: Touched, at: int) -> Iterator[ArgumentBytes]:
    """Raises Refusal."""
    address, size, writes = access
    for root, offsets in address.parts or ((roots.UNKNOWN, roots.EVERYWHERE),):
        is_bounded, stop = roots.is_bounded(offsets) and size <= roots.BOUNDED_SPAN, offsets.high + size
        if root.is_local:
            # Its caller's stack lies elsewhere than it did for the callee.
            if root != FRAME or not is_bounded or stop > CLONE_TOP:
                raise Refusal(Reason.CLONE_STACK, at=at)
        elif is_bounded and root.kind is Kind.INPUT and not root.parent and root.key in ARGUMENTS:
            yield ArgumentBytes(root.key, offsets.low, stop, writes)
        elif writes:
            raise Refusal(Reason.CLONE_STORE, at=at)


def _accesses(run: StrictRun, block: Block, operation: Operation, state: State) -> Iterator[Touched]:
    """All that an instruction or its callee may access."""
    if operation.flow is Flow.CALL and block.contract:
        yield from touched(run.machine, state, block.contract.may)
    elif operation.flow is Flow.CALL:
        yield from _of_stand_in(run, block.callee.name or "" if block.callee else "", state)
    else:
        instruction, size = operation.instruction, 0
        if instruction.is_string_instruction:
            is_repeated = instruction.has_rep_prefix or instruction.has_repne_prefix
            size = MemorySizeExt.size(instruction.memory_size) * (_most(run, state, RCX) if is_repeated else 1)
        for use in operation.access.memory:
            yield Touched(run.executor.evaluate(use.address, state), size or use.size or roots.FAR, use.writes)


def _of_stand_in(run: StrictRun, name: str, state: State) -> Iterator[Touched]:
    target, source = (run.machine.get(state, register) for register in (RDI, RSI))
    match model := STAND_INS[name]:
        case BlockFunction():
            yield Touched(target, _most(run, state, model.count), model.action != "compare")
            yield from [Touched(source, _most(run, state, model.count), False)] * (model.action != "fill")
        case StringFunction():
            yield Touched(target, roots.FAR, model.action == "copy")


def _most(run: StrictRun, state: State, register: int) -> int:
    count = run.machine.get(state, register).number
    return count.high if 0 <= count.low <= count.high else roots.FAR
