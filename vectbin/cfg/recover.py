"""Recover functions on demand, by following the decoded bytes from an entry point."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import cache, cached_property, partial

from iced_x86 import Decoder, Mnemonic, Register

from vectbin.cfg.aborts import ways_out
from vectbin.cfg.data_in_code import is_data
from vectbin.cfg.data_objects import DataObjects
from vectbin.cfg.find_main import find_main
from vectbin.cfg.jump_tables import JumpTables
from vectbin.cfg.leftovers import ArgumentCount, argument_counts
from vectbin.cfg.pointer_tables import PointerTables
from vectbin.cfg.retpolines import plain_form
from vectbin.cfg.return_address import drops_return_address, saves_context
from vectbin.cfg.switches import Switches
from vectbin.cfg.traps import trap_handler
from vectbin.cfg.xrefs import xrefs_of
from vectbin.elf.image import Image
from vectbin.ir.function import Block, Callee, CallResult, Ending, Function
from vectbin.ir.instruction import MAX_LENGTH, Flow, Operation
from vectbin.ir.registers import ARGUMENTS

_ABORTING = re.compile(
    r"abort|__(stack_chk|assert|assert_perror|chk|fortify)_fail|__cxa_(pure_virtual|call_unexpected)|_ZSt9terminatev"
)
THROWING = re.compile(r"__cxa_(re)?throw|__cxa_throw_bad_array_new_length|_Unwind_Resume|_ZN?St.*__throw_.*")
_LEAVING = re.compile(
    r"(_|quick_|pthread_)?exit|_Exit|v?errx?|(_|sig)?longjmp|__longjmp_chk|__libc_start_main|" + THROWING.pattern
)
"""These are the imports that never return."""
_MAX_NESTING = 100
"""Callees deeper than this are taken to return, which is always safe."""

ENDINGS = {
    Flow.CALL: Ending.CALL,
    Flow.INDIRECT_JUMP: Ending.INDIRECT_JUMP,
    Flow.RETURN: Ending.RETURN,
    Flow.TRAP: Ending.TRAP,
    Flow.INVALID: Ending.UNDECODABLE,
}


class Program:
    def __init__(self, image: Image, dead_ends: Container[int] = (), proposals: JumpTables | None = None) -> None:
        """The jumps at `dead_ends` are never taken.

        `proposals` can be those of a file with the same old code, so that angr need not be asked again.
        """
        self.image = image
        self._dead_ends = dead_ends
        self.skips: dict[int, int] = {}
        """The starts and ends of added code that is to be read as a `nop`."""
        self.xrefs = xrefs_of(image)
        self.data_objects = DataObjects(self.xrefs)
        self.pointer_tables = PointerTables(self.xrefs, self.data_objects, self.is_function_start)
        self.proposals = proposals or JumpTables(image)
        self._operations: dict[int, Operation] = {}
        self._thunks: set[int] = set()
        self._functions: dict[int, Function] = {}
        self._recovering: set[int] = set()
        self.taken_for_data: set[int] = set()
        """Addresses that `may_be_function` turned down on a guess."""
        self._jump_targets: dict[int, set[int]] = defaultdict(set)
        self.revision = 0
        """How often a function was recovered again, with targets that the analysis proved."""
        self._switches = Switches(self.xrefs, self.is_function_start)
        self._saves_context = cache(partial(saves_context, self.operation))
        self._is_cold_part = cache(self._jumps_back)
        self._argument_counts = cache(partial(argument_counts, callee_at=self.function, original=self._original))
        self.origin: Callable[[int], int] = lambda address: address
        """In a hardened file, the old instruction that the one at an address stands for."""
        self._starts = set(self.xrefs.starts)
        symbols = sorted(image.symbols, key=lambda symbol: (symbol.exported, -len(symbol.name), symbol.name))
        self._names = {symbol.address: symbol.name for symbol in symbols if symbol.name}
        self._names |= {main: "main" for file in image.files if (main := find_main(file))}
        self.exports = {symbol.address for symbol in image.symbols if symbol.is_function and symbol.exported}

    def name(self, address: int) -> str:
        """The symbol at an address, or the address as `--function` takes it."""
        return self.image.spelled(address, self.symbol(address))

    def symbol(self, address: int) -> str | None:
        return self._names.get(address)

    def operation(self, address: int) -> Operation:
        if address in self.skips and address not in self._operations:
            self._operations[address] = Operation(address, b"\x90")
            self._operations[address].end = self.skips[address]
        if address not in self._operations:
            segment = self.image.segment_at(address)
            code = self.image.read(address, MAX_LENGTH) if segment and segment.executable else b""
            if plain := plain_form(self.image, address, code):
                self._thunks.add(address)
            self._operations[address] = Operation(address, plain or code)
        return self._operations[address]

    def function(self, address: int) -> Function:
        if address not in self._functions:
            self._recovering.add(address)
            try:
                function = self._recover(address)
                while self._read_switches(function) or self._ask_angr(function):
                    function = self._recover(address)
            finally:
                self._recovering.remove(address)
            self._functions[address] = function
        return self._functions[address]

    def add_jump_targets(self, function: Function, jump: int, targets: Iterable[int]) -> Function:
        """Recover `function` again with more targets for one of its indirect jumps."""
        self._jump_targets[jump].update(targets)
        self.revision += 1
        self._functions.pop(function.address, None)
        return self.function(function.address)

    def has_labels(self, function: Function) -> bool:
        """Whether the file holds an address inside a function as a value, as a computed goto needs."""
        starts = {self.xrefs.start_before(at) for at in function.blocks}
        return not starts.isdisjoint(self._labelled)

    @cached_property
    def _labelled(self) -> set[int | None]:
        return {self.xrefs.start_before(at) for at in self.xrefs.held - self._starts - set(self.image.initializers)}

    def passed_in(self, function: Function, call: int) -> tuple[int, ...]:
        """The general registers that may hold the arguments of a call."""
        return ARGUMENTS[: self.argument_count(function, call).most]

    def argument_count(self, function: Function, call: int) -> ArgumentCount:
        return self._argument_counts(function).get(call, ArgumentCount(0, len(ARGUMENTS)))

    def _original(self, operation: Operation) -> Operation:
        origin = self.origin(operation.address)
        return operation if origin == operation.address else self.operation(origin)

    def is_switch(self, jump: int) -> bool:
        """Whether an indirect jump has its targets from the table of a `switch` or a computed goto."""
        return jump in self._switches.read

    def without_holes(self, jump: int, targets: Iterable[int]) -> set[int]:
        frame = self.image.frames.at(jump)
        return {target for target in targets if not self._switches.is_hole(frame, target)}

    def may_be_cases(self, jump: int, targets: Iterable[int]) -> bool:
        frame = self.image.frames.at(jump)
        return all(self._switches.may_be_case(frame, target) for target in targets)

    def callee_at(self, address: int) -> Callee:
        """What a call to `address` reaches, looking through the PLT."""
        first = self.operation(address)
        if first.instruction.mnemonic == Mnemonic.ENDBR64:
            first = self.operation(first.end)
        is_stub = first.flow is Flow.INDIRECT_JUMP or self._jumps_by_thunk(first)
        through_slot = self._slot_callee(first) if is_stub else None
        return through_slot if through_slot and address not in self.exports else Callee(address)

    def is_function_start(self, address: int) -> bool:
        """Whether calls can lead here. The cold part of a function has an unwind entry too, but a stack in use."""
        if address in self.xrefs.calls or address in self.exports or self.callee_at(address) != Callee(address):
            return True
        frame = self.image.frames.at(address)
        if address not in self._starts or frame is None:
            return address in self._starts
        return frame.state_at(address).is_entry and not self._is_cold_part(address)

    def _jumps_back(self, start: int) -> bool:
        """The cold part of a function with no stack frame starts as a function does, but may go on in its only user."""
        frames = self.image.frames
        users = {frames.at(jump) for jump in self.xrefs.jumps.get(start, ())} - {part := frames.at(start)}
        hot = users.pop() if len(users) == 1 and start not in self.xrefs.taken else None
        if hot is None or part is None or part.start != start:
            return False
        code = Decoder(64, self.image.read(start, part.end - start), ip=start)
        return any(hot.start < x.near_branch_target < hot.end and not x.is_call_near for x in code)

    def is_instruction(self, address: int) -> bool:
        """False if decoding from the start of the unwind entry that covers `address` steps over it."""
        frame = self.image.frames.at(address)
        operation = self.operation(frame.start if frame else address)
        while operation.raw and operation.address < address:
            operation = self.operation(operation.end)
        return operation.address == address and operation.flow is not Flow.INVALID

    def may_be_function(self, address: int) -> bool:
        """Whether a code address that the file holds as a value is a function, rather than a label or a table."""
        if self.callee_at(address) != Callee(address):
            return False
        if address in self._starts or self.image.frames.at(address):
            return self.is_function_start(address)
        if is_data(self.xrefs, self.function(address)):
            self.taken_for_data.add(address)
        return address not in self.taken_for_data

    def _jumps_by_thunk(self, load: Operation) -> bool:
        """Whether it starts a PLT entry that loads `r11` and has a retpoline jump there."""
        if load.instruction.op0_register != Register.R11 or load.instruction.mnemonic != Mnemonic.MOV:
            return False
        after = self.operation(load.end)
        after = self.operation(after.target) if after.flow is Flow.JUMP and after.target else after
        return after.address in self._thunks and after.instruction.op0_register == Register.R11

    def _slot_callee(self, operation: Operation) -> Callee | None:
        """The target of a jump or call through a slot that the loader binds to a symbol."""
        if not operation.instruction.is_ip_rel_memory_operand:
            return None
        address = operation.instruction.ip_rel_memory_address
        slot = self.image.relocations.get(address)
        if slot is None or slot.kind != "symbol" or address in self.xrefs.writers:
            return None
        return Callee(slot.target, slot.symbol if slot.target is None else None)

    def fixed_callee(self, operation: Operation) -> Callee | None:
        """The function whose address an instruction reads from a read-only slot, which is how Rust makes most calls."""
        if not operation.instruction.is_ip_rel_memory_operand or operation.instruction.mnemonic == Mnemonic.LEA:
            return None
        address = operation.instruction.ip_rel_memory_address
        slot = self.image.relocations.get(address)
        target = slot.target if slot and slot.kind == "relative" else None
        if target is None or target not in self._starts or not self.image.is_read_only(address, address + 8):
            return None
        is_function = self.callee_at(target) == Callee(target) and self.is_function_start(target)
        return Callee(target, is_fixed=True) if is_function else None

    def _outcome(self, at: int, callee: Callee | None) -> CallResult:
        if callee is None or callee.address is None:
            name = (callee and callee.name) or ""
            if _ABORTING.fullmatch(name):
                return CallResult.ABORTS
            return CallResult.LEAVES if _LEAVING.fullmatch(name) else CallResult.RETURNS
        if self.image.file_at(at) is not self.image.file_at(callee.address):
            return CallResult.RETURNS  # as it may in another build of that file
        if callee.address in self._recovering or len(self._recovering) > _MAX_NESTING:
            return CallResult.RETURNS
        return self.function(callee.address).outcome

    def _recover(self, entry: int) -> Function:
        steps: dict[int, Block] = {}
        pending = [entry]
        while pending:
            address = pending.pop()
            if address not in steps:
                steps[address] = self._step(address, entry)
                pending += steps[address].edges
        blocks = basic_blocks([entry], steps)
        for block in ways_out(Function(entry, "", blocks), self._functions.get):
            block.may_leave = True
        return Function(entry, self.name(entry), blocks)

    def _step(self, address: int, entry: int) -> Block:
        """A block of one instruction."""
        if address != entry and self._begins_other_function(address):
            callee = self.callee_at(address)
            return Block(address, [], Ending.TAIL_CALL, callee=callee, outcome=self._outcome(address, callee))
        operation = self.operation(address)
        if operation.flow is Flow.INDIRECT_JUMP and address in self._dead_ends:
            return Block(address, [operation], Ending.TRAP)
        block = Block(address, [operation], ENDINGS.get(operation.flow, Ending.LOCAL))
        match operation.flow:
            case Flow.NEXT | Flow.SYSTEM_CALL:
                block.successors = (operation.end,)
            case Flow.BRANCH if address in self._dead_ends:
                block.successors = (operation.end,)
            case Flow.BRANCH:
                block.successors = (operation.target or 0, operation.end)
            case Flow.JUMP:
                block.successors = (operation.target or 0,)
            case Flow.CALL:
                self._follow_call(block, operation)
            case Flow.INDIRECT_JUMP:
                block.callee = self._slot_callee(operation) or self.fixed_callee(operation)
                block.outcome = self._outcome(address, block.callee)
                block.ending = Ending.TAIL_CALL if block.callee else Ending.INDIRECT_JUMP
                block.successors = tuple(sorted(self._jump_targets.get(address, ())))
        if operation.flow in (Flow.NEXT, Flow.TRAP):
            block.landing_pad = trap_handler(self.image.file_at(address), address)
        if block.landing_pad is not None and (frame := self.image.frames.at(address)):
            block.pushed = frame.state_at(address).args_size
        return block

    def _begins_other_function(self, address: int) -> bool:
        """A retpoline counts as one, so that a copy goes on to the original's and does not lose it."""
        if self.operation(address).address in self._thunks:
            return True
        known = address in self._starts or address in self.xrefs.jumps
        return known and self.is_function_start(address)

    def _follow_call(self, block: Block, call: Operation) -> None:
        if call.instruction.is_call_near:
            block.callee = self.callee_at(call.target or 0)
        else:
            block.callee = self._slot_callee(call) or self.fixed_callee(call)
        if block.callee and block.callee.address and self._saves_context(block.callee.address):
            block.callee = Callee(name="setjmp")  # the analysis knows by name what returns twice
        block.outcome = self._outcome(call.address, block.callee)
        is_trap_next = self.operation(call.end).flow is Flow.TRAP
        if is_trap_next and call.target and drops_return_address(self.operation, call.target):
            block.outcome = CallResult.LEAVES  # the trap is never reached, so this is no path that only aborts
        frame = self.image.frames.at(call.address)
        block.landing_pad = frame.landing_pad(call.address) if frame else None
        if block.outcome is CallResult.RETURNS:
            if frame and frame.end == call.end:
                block.outcome = CallResult.LEAVES  # the compiler knew that it does not return
            else:
                block.successors = (call.end,)

    def _read_switches(self, function: Function) -> bool:
        """Whether an indirect jump that has no targets yet is an ordinary `switch`."""
        jumps = {b.operations[-1].address: b for b in function.blocks.values() if b.ending is Ending.INDIRECT_JUMP}
        read = {
            jump: self._switches.targets(function, jumps[jump]) for jump in jumps.keys() - self._jump_targets.keys()
        }
        self._jump_targets.update((jump, targets) for jump, targets in read.items() if targets)
        return any(read.values())

    def _ask_angr(self, function: Function) -> bool:
        """Whether angr has targets for indirect jumps that have none yet."""
        jumps = [
            block.operations[-1]
            for block in function.blocks.values()
            if block.ending is Ending.INDIRECT_JUMP and _may_be_table(block)
        ]
        unknown = {jump.address for jump in jumps} - self._jump_targets.keys()
        frames = {self.image.frames.at(address) for address in (function.address, *unknown)}
        regions = {(frame.start, frame.end) for frame in frames if frame}
        if not unknown or not regions:
            return False
        proposed = self.proposals.propose(function.address, regions, unknown)
        for jump in unknown:
            self._jump_targets[jump] = proposed.get(jump, set())
        return any(proposed.values())


def never_returns(name: str) -> bool:
    """Whether an import is known not to."""
    return bool(_ABORTING.fullmatch(name) or _LEAVING.fullmatch(name))


def _may_be_table(block: Block) -> bool:
    return any(op.instruction.memory_index and op.semantics.loads for op in block.operations)


def basic_blocks(entries: Iterable[int], steps: dict[int, Block]) -> dict[int, Block]:
    """Join blocks of one instruction each, in address order."""

    def falls_through(step: Block) -> bool:
        return bool(step.operations) and step.operations[-1].flow is Flow.NEXT and not step.may_trap

    leaders = {*entries, *(address for address, step in steps.items() if not step.operations or step.may_trap)}
    fallen_into: set[int] = set()
    for step in steps.values():
        if not falls_through(step) or step.successors[0] in fallen_into:
            leaders.update(step.edges)
        fallen_into.update(step.successors if falls_through(step) else ())
    blocks = {}
    for address in sorted(leaders):
        last = steps[address]
        operations = list(last.operations)
        while falls_through(last) and last.successors[0] not in leaders:
            last = steps[last.successors[0]]
            operations += last.operations
        last.address, last.operations = address, operations
        blocks[address] = last
    return blocks
