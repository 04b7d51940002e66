"""Turn a function's vector code into stubs, and drop the scalar code that it makes needless."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from vectbin.codegen import operands
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Assignment, Bank, Stub, Virtual
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.ir.function import Block
from vectbin.passes.memory import consumers
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.code import Instruction, Placed
from vectbin.passes.memory.vectorize.dce import unneeded
from vectbin.passes.memory.vectorize.schedule import Writer
from vectbin.passes.memory.vectorize.words import Element, Step

_NOTHING = Stub(lambda _: [], (), 0, 0)


def prune(rewritten: Rewritten, writers: Sequence[Writer]) -> set[Step]:
    """The instructions to drop. The sums that the others take are marked as used."""
    blocks: dict[Block, list[Step]] = {}
    added: dict[Step, int] = {}
    reads: dict[Step, int] = {}
    for writer in writers:
        tree = writer.code.tree
        blocks |= tree.steps
        added |= {step: xor_forms.union(each.reads for each in code) for step, code in writer.code.before.items()}
        reads |= {element.step: operands.data_registers(element.step.operation) for element in tree.elements}
    dropped = unneeded(blocks, rewritten.live, reads, added)
    for writer in writers:
        for element, result in writer.results.items():
            if element.step not in dropped:
                writer.code.before[element.step].append(Instruction("", None, (result.vector,)))
    return dropped


def before(step: Step, code: Placed, carried: int) -> Stub:
    """`carried` has the register that passes between trees, if there is one."""
    held = (
        (registers.mask_register(number),) if value.is_mask else registers.vector_parts(number)
        for value, number in code.numbers.items()
    )
    holds = registers.bits(location for parts in held for location in parts) | carried
    reads = xor_forms.union(instruction.reads for instruction, _ in code.instructions)
    text = "".join(instruction.text for instruction, _ in code.instructions)
    scratch = {name: Virtual(Bank.GENERAL) for name in ("first", "second") if f"{{{name}}}" in text}

    def render(assigned: Assignment) -> list[str]:
        names = {name: assigned.name(virtual) for name, virtual in scratch.items()}
        names |= {f"{name}_dword": assigned.name(virtual, 32) for name, virtual in scratch.items()}
        return [
            each.text.format(*numbers, operand=each.operand and each.operand(assigned), label=assigned.label, **names)
            for each, numbers in code.instructions
        ]

    tags = frozenset[Tag](["masked"] if any(instruction.masked for instruction, _ in code.instructions) else [])
    return Stub(render, tuple(scratch.values()), ~step.live & ~reads, reads, tags=tags, holds=holds)


def instead(writer: Writer, placed: dict[Step, Placed], dropped: set[Step]) -> Iterator[tuple[int, Stub]]:
    """Raises Refusal."""
    tree = writer.code.tree
    yield from (
        (step.operation.address, _NOTHING) for steps in tree.steps.values() for step in steps if step in dropped
    )
    for element in tree.elements:
        step, lookup = element.step, element.probe.lookup
        if step in dropped:
            continue
        if result := writer.results.get(element):
            vector = Virtual(Bank.VECTOR, fixed=placed[step].numbers[result.vector])
            after = element.probe.bench.live[step.position + 1]
            yield step.operation.address, consumers.consumer(step.operation, lookup.size, vector, result.offset, after)
        else:
            yield step.operation.address, _with_zero(element)


def _with_zero(element: Element) -> Stub:
    """The lookup's instruction, given zero. Its flags are dead, or its element would be a sum of its own."""
    target = element.probe.target
    assert target is not None
    name = registers.general_name(target.location, min(target.width, 32))
    if not element.probe.combines:
        lines = [f"mov {name[0] + 'h' if target.offset else name}, 0"]
    else:
        clears = element.width == 32 and xor_forms.ones(element.step.registers[target.location]) >> 32
        lines = [f"mov {name}, {name}"] if clears else []
    return replace(_NOTHING, render=lambda _: lines, reserved=1 << target.location)
