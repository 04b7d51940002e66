"""One function as parts, each of which runs whole under one predicate."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from iced_x86 import Mnemonic, Register

from vectbin.cfg.recover import Program
from vectbin.cfg.return_address import tie_to_place
from vectbin.codegen.inst import old_address
from vectbin.codegen.operands import has_plain_address
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.elf import bindings
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow, Operation
from vectbin.ir.registers import RDI, RSP
from vectbin.ir.structure import EXIT, Structure
from vectbin.passes.adaptive.heights import Heights, Known, heights_of
from vectbin.passes.adaptive.imports import IMPORTS, RETURNS_TWICE, Import

TARGET = 22
"""A location that no instruction has, for the target of an indirect call."""
BY_TARGET = "qword ptr [r15 + REGISTERS + 32]"
_WIDE = registers.UPPER_HALVES | registers.AVX512_ONLY


class Call(NamedTuple):
    at: int
    way: str
    """The operand by which the original callee is called."""
    stack_pointer: int
    """It is 8 for a tail call."""
    function: int | None = None
    first_argument: int | str | None = None
    """A guess at what tells it apart: where it points in the frame, or else the instruction that sets it."""
    name: str | None = None
    """That of an import."""
    slots: tuple[bindings.Binding, ...] = ()
    """It leads to `function` only while no other module has taken these."""

    @property
    def model(self) -> Import | None:
        return IMPORTS.get(self.name or "")


class Instruction(NamedTuple):
    operation: Operation
    known: Known


Step = Instruction | Call


@dataclass
class Part:
    steps: list[Step]
    exits: tuple[int, ...]
    """None if the real path must not get to its end."""
    choice: Instruction | None = None
    """A branch to the first of two exits, or an indirect jump or call."""
    cases: tuple[int, ...] = ()
    """The targets for which that takes each exit but the last."""


@dataclass
class Graph:
    address: int
    heights: Heights
    parts: dict[int, Part] = field(default_factory=dict)
    """A part that is no block has a key below EXIT."""
    turns: list[tuple[int, ...]] = field(default_factory=list)
    """Parts that are only the same call, and that one call serves."""

    def structure(self) -> Structure:
        return Structure(self.address, {key: part.exits for key, part in self.parts.items()})

    @property
    def calls(self) -> list[Call]:
        return [step for part in self.parts.values() for step in part.steps if isinstance(step, Call)]


def graph_of(program: Program, address: int, targets: Mapping[int, Iterable[int]]) -> Graph:
    """`targets` has the functions that each indirect call is expected to reach. Raises Refusal."""
    function = program.function(address)
    _check(program, function)
    graph = Graph(address, heights_of(function))
    builder = _Builder(program, graph, targets)
    for at in graph.heights.at_block:
        graph.parts[at] = builder.part(function.blocks[at])
    _join_chains(graph)
    return graph


def _check(program: Program, function: Function) -> None:
    if tie := tie_to_place(program.operation, function):
        raise Refusal(Reason.TIED_TO_PLACE, tie=tie)
    for block in function.blocks.values():
        if block.ending is Ending.UNDECODABLE:
            raise Refusal(Reason.UNDECODABLE)
        if block.landing_pad is not None or (block.callee and (block.callee.name or "").endswith(RETURNS_TWICE)):
            raise Refusal(Reason.ADAPTIVE_HANDLER, at=block.address)
        for operation in block.operations:
            instruction, access = operation.instruction, operation.access
            is_odd_branch = operation.flow is Flow.BRANCH and not instruction.is_jcc_short_or_near
            is_odd = operation.flow is Flow.SYSTEM_CALL or instruction.mnemonic == Mnemonic.STD or is_odd_branch
            is_addressed = instruction.memory_base not in (Register.NONE, Register.RIP) or instruction.memory_index
            is_special = operation.flow is not Flow.NEXT or access.writes >> RSP & 1
            is_odd |= bool(is_special and is_addressed and not has_plain_address(operation))
            if is_odd or (access.reads | access.writes) & _WIDE:
                raise Refusal(Reason.ADAPTIVE_INSTRUCTION, at=operation.address)


class _Builder:
    def __init__(self, program: Program, graph: Graph, targets: Mapping[int, Iterable[int]]) -> None:
        self._program, self._graph, self._targets = program, graph, targets
        self._keys = count(EXIT - 1, -1)

    def part(self, block: Block) -> Part:
        heights = self._graph.heights
        steps = [Instruction(operation, heights.before[operation.address]) for operation in block.operations]
        last = steps.pop() if steps and steps[-1].operation.flow is not Flow.NEXT else None
        part = Part([*steps], block.successors)
        if block.ending is Ending.RETURN:
            part.exits = (EXIT,)
        elif block.ending is Ending.INDIRECT_JUMP and block.successors:
            if not (last and self._program.is_switch(last.operation.address)):
                raise Refusal(Reason.ADAPTIVE_INSTRUCTION, at=block.operations[-1].address)
            part.exits, part.choice, part.cases = (*block.successors, self._add(Part([], ()))), last, block.successors
        elif block.ending in (Ending.CALL, Ending.TAIL_CALL, Ending.INDIRECT_JUMP):
            self._call(block, part, last)
        elif len(block.successors) == 2:
            part.choice = last
        return part

    def _add(self, part: Part) -> int:
        self._graph.parts[key := next(self._keys)] = part
        return key

    def _call(self, block: Block, part: Part, last: Instruction | None) -> None:
        at, callee = last.operation.address if last else block.address, block.callee
        known = last.known if last else self._graph.heights.at_block[at]
        setters = (x.text for x in reversed(block.operations[:-1]) if x.access.writes >> RDI & 1)
        stack_pointer, first = known[RSP], known.get(RDI, next(setters, None))
        if block.ending is not Ending.CALL:
            if stack_pointer:
                raise Refusal(Reason.ADAPTIVE_STACK, at=at)
            part.exits, stack_pointer = (EXIT,), 8
        if callee is None:
            cases = tuple(sorted(filter(self._is_own, self._targets.get(at) or self._named)))
            calls = [
                *(Call(at, BY_TARGET, stack_pointer, case, first) for case in cases),
                Call(at, BY_TARGET, stack_pointer),
            ]
            part.exits = tuple(self._add(Part([call], part.exits)) for call in calls)
            part.choice, part.cases = last, cases
            return
        target = last.operation.target if last else at
        slot = last.operation.instruction.ip_rel_memory_address if last else 0
        way = old_address(target) if target else f"qword ptr [rip + {old_address(slot)}]"
        call = Call(at, way, stack_pointer, first_argument=first, name=callee.name)
        if callee.address is not None and self._is_own(callee.address):
            is_bound = callee.is_fixed or callee.address == target
            slots = () if is_bound else tuple(bindings.slots_of(self._program.image, callee.address, as_call=True))
            call = call._replace(function=callee.address, slots=slots) if is_bound or slots else call
        part.steps.append(call)

    @cached_property
    def _named(self) -> set[int]:
        """The functions whose addresses this one takes, as a guess at where its pointers lead."""
        program, found = self._program, set[int | None]()
        for instruction in (x.instruction for x in program.function(self._graph.address).operations()):
            if instruction.is_ip_rel_memory_operand and instruction.mnemonic in (Mnemonic.LEA, Mnemonic.MOV):
                at = instruction.ip_rel_memory_address
                slot = program.image.relocations.get(at)
                found.add(at if instruction.mnemonic == Mnemonic.LEA else slot.target if slot else None)
        return {at for at in found if at and program.xrefs.is_code(at) and program.is_function_start(at)}

    def _is_own(self, function: int) -> bool:
        return self._program.image.is_own(function)


def _join_chains(graph: Graph) -> None:
    parts = graph.parts
    ways_in = Counter([graph.address, *(to for part in parts.values() for to in part.exits)])
    for key in list(parts):
        while (part := parts.get(key)) and len(part.exits) == 1 and not part.choice:
            if (to := part.exits[0]) == EXIT or ways_in[to] > 1:
                break
            later = parts.pop(to)
            parts[key] = Part(part.steps + later.steps, later.exits, later.choice, later.cases)
