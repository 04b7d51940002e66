"""Turn a function's vector code into stubs, and drop the scalar code that it makes needless."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vectbin.codegen import operands
from vectbin.codegen.builder import Builder, named_registers
from vectbin.codegen.inst import RCX, Operand, inst
from vectbin.codegen.linear_scan import Assignment, with_registers
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Stub
from vectbin.ir.function import Block
from vectbin.passes.memory.avx512 import consumers
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.borrowing import SETTLE
from vectbin.passes.memory.vectorize.builder import TreeBuilder, is_handed_over
from vectbin.passes.memory.vectorize.dce import unneeded
from vectbin.passes.memory.vectorize.schedule import TreeCode
from vectbin.passes.memory.vectorize.words import Element, TreeStep


def prune(rewritten: Rewritten, trees: Sequence[TreeCode]) -> set[TreeStep]:
    """The instructions to drop. The sums that the others take are marked as used."""
    blocks: dict[Block, list[TreeStep]] = {}
    added: dict[TreeStep, int] = {}
    reads: dict[TreeStep, int] = {}
    for written in trees:
        tree = written.code.tree
        blocks |= tree.steps
        added |= {step: named_registers(code) for step, code in written.code.before.items()}
        reads |= {element.step: operands.data_registers(element.step.operation) for element in tree.elements}
    dropped = unneeded(blocks, rewritten.live, reads, added)
    for written in trees:
        for element, result in written.results.items():
            if element.step not in dropped:
                written.code.keep_until(element.step, result.vector)
    return dropped


def before(code: TreeBuilder, assigned: Mapping[Block, Assignment], held: int) -> Iterator[tuple[int, Stub]]:
    """`held` has the registers that pass between trees."""
    for block, steps in code.tree.steps.items():
        holds = xor_forms.union(x.locations for x in assigned[block].values() if not x.is_virtual)
        # Even a block with no code of its own must keep the values that pass through it.
        for step in (step for step in steps if code.before.get(step) or (holds and not step.position)):
            insts, stub = code.before[step], Builder()
            code.hand_over(with_registers(insts, assigned[block]), stub)
            if any(inst.defines and inst.operands[0].number in code.under_secret_masks for inst in insts):
                stub.tags.add("masked")
            if any(inst.name == SETTLE for inst in insts):
                stub.claim(RCX)
                stub.tags.add("guard")
            yield step.operation.address, replace(stub.stub(step.live), holds=holds | held)


def instead(
    written: TreeCode, assigned: Mapping[Block, Assignment], dropped: set[TreeStep]
) -> Iterator[tuple[int, Stub]]:
    """Raises Refusal."""
    tree = written.code.tree
    yield from ((step.operation.address, Stub()) for steps in tree.steps.values() for step in steps if step in dropped)
    for element in tree.elements:
        step, lookup = element.step, element.candidate.lookup
        if step in dropped:
            continue
        if result := written.results.get(element):
            (kept,) = filter(is_handed_over, written.code.before[step])
            vector = assigned[step.block][kept.operands[1].number]
            after = element.candidate.context.live[step.position + 1]
            yield step.operation.address, consumers.consumer(step.operation, lookup.size, vector, result.offset, after)
        else:
            yield step.operation.address, _with_zero(element)


def _with_zero(element: Element) -> Stub:
    """The lookup's instruction, given zero. Its flags are dead, or its element would be a sum of its own."""
    target = element.candidate.target
    assert target is not None
    register = Operand("high byte" if target.offset else "general", min(target.width, 32), target.location)
    if not element.candidate.combines:
        return Stub([inst("mov", register, 0)], reserved=register.locations)
    clears = element.width == 32 and xor_forms.ones(element.step.registers[target.location]) >> 32
    return Stub([inst("mov", register, register)] if clears else [], reserved=register.locations)
