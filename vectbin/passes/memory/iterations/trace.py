"""Follow a loop once round, into its callees, on the path that has the most lookups."""

from collections.abc import Iterator

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.analysis.bounds.extents import Extents
from vectbin.elf import bindings
from vectbin.ir import semantics
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import RSP
from vectbin.ir.structure import Loop
from vectbin.passes.memory.iterations.head import Head
from vectbin.passes.memory.iterations.path import EQUAL, Condition, Path
from vectbin.passes.memory.iterations.recurrence import MAX_SCALAR
from vectbin.passes.memory.iterations.terms import Address, Term, Terms, Unsuitable

_MAX_STEPS = 6000
"""Instructions, on all paths together."""
_MAX_DEPTH = 4
_SIGN, _PARITY = 8, 10
"""x86 condition codes."""

_Place = tuple[Function, int]


class Tracer:
    def __init__(self, contexts: Contexts, extents: Extents, loop: Loop, live: int, chosen: int | None) -> None:
        """A call through a pointer that may lead to several functions is followed to the `chosen` one."""
        self._contexts, self._program, self._function = contexts, contexts.program, extents.views.strict.function
        self._loop, self._chosen, self._steps = loop, chosen, 0
        self.is_partial = False
        """Whether the last run has left out the further rounds of an inner loop, whose length it did not know."""
        self.terms = Terms(self._program.image.fixed_address)
        self.head = Head(extents, loop, self.terms, live)

    def run(self) -> Path:
        """Raises Unsuitable."""
        self._steps, self.is_partial = 0, False
        pending, finished = [(Path(self.terms, self.head.guess), (self._function, self._loop.head))], []
        while pending:
            path, (function, at) = pending.pop()
            for other, place in self._block(path, function, function.blocks[at]):
                if other.returns or (place[1] in self._loop.blocks and place[0] is self._function):
                    if other.returns or place[1] != self._loop.head:
                        pending.append((other, place))
                    else:
                        finished.append(other)
        if not finished:
            raise Unsuitable
        return max(finished, key=lambda path: len(path.lookups))

    def _block(self, path: Path, function: Function, block: Block) -> Iterator[tuple[Path, _Place]]:
        self._steps += len(block.operations) + 1
        if self._steps > _MAX_STEPS or block.may_trap:
            raise Unsuitable
        for operation in block.operations:
            leaks = self._contexts.leaks_at(operation.address)
            if leaks - {"load"} or (leaks and operation.flow is not Flow.NEXT):
                raise Unsuitable
            if operation.flow is Flow.NEXT:
                path.execute(operation, is_lookup=bool(leaks))
            elif operation is not block.operations[-1] or operation.flow in (Flow.SYSTEM_CALL, Flow.INVALID):
                raise Unsuitable
        if block.ending is Ending.LOCAL and block.operations[-1].flow is Flow.BRANCH:
            yield from ((other, (function, to)) for other, to in self._branch(path, function, block))
        elif block.ending is Ending.LOCAL and len(block.successors) == 1:
            yield path, (function, block.successors[0])
        elif block.ending is Ending.RETURN and path.returns:
            yield path, self._return(path, block)
        elif block.ending is Ending.CALL or (block.ending is Ending.TAIL_CALL and path.returns):
            yield from ((path, (callee, callee.address)) for callee in self._call(path, function, block))

    def _branch(self, path: Path, function: Function, block: Block) -> Iterator[tuple[Path, int]]:
        jump = block.operations[-1]
        code = jump.instruction.condition_code - 1
        if not jump.instruction.is_jcc_short_or_near or not path.compared or len(block.successors) != 2:
            raise Unsuitable
        left, right, result_only = path.compared
        if code & ~1 == _PARITY or (result_only and code & ~1 not in (EQUAL, _SIGN)):
            raise Unsuitable
        taken = Condition(left, right, code)
        ways = dict(zip((taken, taken._replace(code=code ^ 1)), block.successors, strict=True))
        if known := [to for way, to in ways.items() if way in path.conditions or _holds(self.terms, way)]:
            yield path, known[0]
            return
        ways = {way: to for way, to in ways.items() if to not in function.structure.no_return}
        if len(ways) < 2 and not (self._is_public(left) and self._is_public(right)):
            raise Unsuitable  # a branch to an abort is no site, even if it is secret
        if jump.address in path.branches:
            self.is_partial = True
            return
        path.branches |= {jump.address}
        for way, to in ways.items():
            other = path.fork()
            other.conditions[way] = len(path.accesses)
            yield other, to

    def _is_public(self, term: Term) -> bool:
        if term.kind in ("register", "load", "lookup"):
            return self.head.is_public(term)
        return term.size <= MAX_SCALAR and all(map(self._is_public, term.args))

    def _call(self, path: Path, function: Function, block: Block) -> Iterator[Function]:
        """Nothing if it cannot be followed."""
        image, terms, callee = self._program.image, self.terms, block.callee
        found = callees(self._contexts, function, block)
        address = self._chosen if self._chosen in found else found[0] if len(found) == 1 else None
        if address is None or len(path.returns) == _MAX_DEPTH:
            return
        if not callee or callee.address is None:
            path.expect(path.target(block.operations[-1]), terms.at(Address(terms.file, address)))
        elif not callee.is_fixed and address != (block.operations[-1].target if block.operations else block.address):
            if not (slots := bindings.slots_of(image, address, as_call=True)):
                return
            path.bindings |= dict.fromkeys(slots, address)
        if block.ending is Ending.CALL:
            if not block.successors:
                return
            back = terms.at(Address(terms.file, block.operations[-1].end))
            path.registers[RSP] = terms.apply("sub", path.get(RSP), 8)
            path.store(path.get(RSP), back)
            path.returns, path.lowest = (*path.returns, (function, block.successors[0], back)), 0
        yield self._program.function(address)

    def _return(self, path: Path, block: Block) -> _Place:
        (function, at, back), path.returns = path.returns[-1], path.returns[:-1]
        if block.operations[-1].instruction.op_count or path.load(path.get(RSP), 8) is not back:
            raise Unsuitable
        path.registers[RSP] = self.terms.apply("add", path.get(RSP), 8)
        return function, at


def callees(contexts: Contexts, function: Function, block: Block) -> list[int]:
    """Those in the file that a block's call leads to, or was found to if it goes through a pointer."""
    if block.callee and block.callee.address is not None:
        found = {block.callee.address}
    elif block.ending is Ending.CALL and not (block.callee and block.callee.name):
        found = contexts.callees(function.address, block.operations[-1].address)
    else:
        found = set()
    return sorted(filter(contexts.program.image.is_own, found))


def _holds(terms: Terms, condition: Condition) -> bool:
    """Whether it is sure to."""
    left, right, code = condition
    if left.kind == right.kind == "constant":
        return _test(left, right, code)
    if code & ~1 != EQUAL or left.width != 64:
        return False
    base, offset = terms.address(terms.summands(terms.apply("sub", left, right)))
    return base.kind == "constant" and bool(offset) == bool(code & 1)


def _test(left: Term, right: Term, code: int) -> bool:
    first, second = (semantics.signed(side.value, left.width) for side in (left, right))
    wrapped, below, equal = semantics.signed(first - second, left.width), left.value < right.value, first == second
    flags = wrapped != first - second, below, equal, below or equal, wrapped < 0, False, first < second, first <= second
    return flags[code >> 1] != bool(code & 1)
