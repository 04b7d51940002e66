"""Prove the targets of an indirect jump, by running its block for every entry of its table."""

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value
from vectbin.analysis.interp.transfer import Executor
from vectbin.cfg.recover import Program
from vectbin.ir.function import Block

_MAX_ENTRIES = 1024


class JumpChecker:
    def __init__(self, executor: Executor, program: Program) -> None:
        self.executor = executor
        self.program = program
        self.missing: dict[int, set[int]] = {}
        """Proven targets that the function's graph lacks, by jump."""
        self.assumed: set[int] = set()
        """The switches that nothing keeps within their tables, such as those on an enum."""
        self._tables: dict[tuple[int, values.Part], set[int] | None] = {}

    def check(self, block: Block, entering: State, target: Value) -> bool:
        """Whether all the targets of the jump that ends `block` are known."""
        jump = block.operations[-1].address
        self.missing.pop(jump, None)
        self.assumed.discard(jump)
        targets = self._from_table(block, entering)
        if self.program.is_switch(jump):
            targets = targets or self._addresses(target)
            if targets is None or not self.program.may_be_cases(jump, targets):
                # What lies past a table is another table, which would draw other functions into this one.
                self.assumed.add(jump)
                return True
        if targets is None:
            targets = self._addresses(target)
            if targets is None or all(map(self.program.is_function_start, targets)):
                return False
        if missing := targets.difference(block.successors):
            self.missing[jump] = missing
        return True

    def proven(self, block: Block, entering: State, target: Value) -> set[int] | None:
        """All that the jump can go to, be it in the function or not."""
        return self._from_table(block, entering) or self._addresses(target)

    def _addresses(self, value: Value) -> set[int] | None:
        found = set(values.file_addresses(value.parts))
        return found if found and all(map(self.program.xrefs.is_code, found)) else None

    def _from_table(self, block: Block, entering: State) -> set[int] | None:
        for operation in reversed(block.operations):
            address = self.executor.addresses.get(operation.address)
            if address is None or not operation.instruction.memory_index | operation.instruction.memory_base:
                continue
            if len(address.parts) == 1 and address.parts[0][0].in_file and not address.parts[0][1].exact:
                key = (operation.address, address.parts[0])
                if key not in self._tables:
                    self._tables[key] = self.try_entries(block, entering, *key)
                return self._tables[key]
        return None

    def try_entries(self, block: Block, entering: State, load: int, table: values.Part) -> set[int] | None:
        """The targets for each address in `table` that the instruction at `load` may read."""
        root, reach = table
        if not roots.is_bounded(reach) or reach.size > _MAX_ENTRIES:
            return None
        if not self.program.image.is_read_only(root.key + reach.low, root.key + reach.high + 1):
            return None
        executor = Executor(self.executor.machine)  # what it observes is not the program's doing
        control = block.operations[-1].semantics.control
        assert control is not None
        first = next(n for n, operation in enumerate(block.operations) if operation.address == load)
        start = entering.copy()
        for operation in block.operations[:first]:
            executor.step(operation, start)
        found: set[int] = set()
        for offset in reach.values():
            state, entry = start.copy(), values.pointer(0, root, Range(offset, offset, 0))
            for operation in block.operations[first:]:
                loaded = executor.step(operation, state, entry if operation.address == load else None)
            targets = self._addresses(executor.evaluate(control, state, loaded))
            if targets is None:
                return None
            found |= targets
        return found
