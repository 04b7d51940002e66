"""A function's values as polynomials, found on demand by following their value numbers back."""

from collections.abc import Hashable, Iterator, Sequence
from fractions import Fraction
from functools import cache, partial
from math import gcd
from typing import NamedTuple

from vectbin.analysis.bounds.run_time import relations
from vectbin.analysis.bounds.run_time.polynomials import Choice, Polynomial, Symbol
from vectbin.analysis.bounds.terms import AnalysisRuns
from vectbin.analysis.domain import intervals, values
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import OverBudget, either
from vectbin.analysis.domain.roots import Kind, Root
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Value, ValueNumber
from vectbin.analysis.interp.refine import RELATIONS
from vectbin.ir import registers
from vectbin.ir.instruction import Operation
from vectbin.ir.semantics import Expr, signed

_MAX_REPLAYED, _MAX_DEPTH = 4000, 30
_MAX_FACTOR, _MAX_MONOMIALS = 1 << 16, 4
"""A public value that takes more than these is a symbol, since it is cheaper to keep than to compute again."""
_PLACED = (Kind.IMAGE, Kind.FIXED, Kind.FRAME)


class Reading(NamedTuple):
    value: Value
    """In the analysed calls."""
    is_secret: bool


class Moment(NamedTuple):
    """Just before an instruction, in the likely run and then in each tainted one."""

    block: int
    position: int
    operation: Operation
    states: tuple[State, ...]


class _Counter(NamedTuple):
    way_in: int
    step: int
    width: int


class Forms:
    """Its methods raise OverBudget."""

    def __init__(self, views: AnalysisRuns) -> None:
        self.likely = views.likely
        self._runs = [views.likely, *(run for run, _ in views.tainted)]
        self._secrets = [labels for _, labels in views.tainted]
        self.function, self.structure = views.strict.function, views.strict.structure
        self._symbols: dict[Hashable, Symbol] = {}
        self._defined: dict[tuple[Hashable, int], Polynomial] = {}
        self._heads = {loop.head for loop in self.structure.loops()}
        self._signs: set[Symbol] = set()
        self._dear: dict[Symbol, Polynomial] = {}
        """The public values that are symbols only because they cost too much to compute again."""
        self._replayed = self._depth = 0
        self.moments = cache(self._moments)
        self.dominators = cache(self.structure.dominators)
        self.tested = cache(self._tested)

    def _moments(self, block: int) -> dict[int, Moment]:
        """By each instruction's address."""
        if not all(block in run.entering for run in self._runs):
            return {}
        self._replayed += len(self.function.blocks[block].operations)
        if self._replayed > _MAX_REPLAYED:
            raise OverBudget
        steps = enumerate(zip(*(run.replay(self.function.blocks[block]) for run in self._runs), strict=True))
        return {x[0][0].address: Moment(block, n, x[0][0], tuple(state for _, state in x)) for n, x in steps}

    def read(self, moment: Moment, expr: Expr) -> Reading:
        runs = zip(self._runs, moment.states, strict=True)
        return self._reading([x.executor.evaluate(expr, state, x.loaded(moment.operation, state)) for x, state in runs])

    def is_secret_branch(self, block: int) -> bool:
        runs, last = zip(self._runs[1:], self._secrets, strict=True), self.function.blocks[block].operations[-1:]
        return any(either(run.executor.observed.get((x.address, "branch"), 0)) & by for run, by in runs for x in last)

    def of(self, moment: Moment, expr: Expr, width: int = 64) -> Polynomial:
        """Only the low `width` bits of the expression matter."""
        reading, width = self.read(moment, expr), min(width, expr.width)
        form, known = self._of(moment, expr, reading, width), reading.value.number
        if width == 64 and reading.is_secret and known.low >= 0 and known.high.bit_length() == 32:
            for symbol in (x for x in form.symbols() if form == Polynomial.of(x) and not x.choices):
                symbol.is_unsigned = True
        return form

    def _of(self, moment: Moment, expr: Expr, reading: Reading, width: int) -> Polynomial:
        if not expr.args or (reading.value.place and not reading.value.pointers):
            return self._named(reading, width)
        if expr.op in relations.RESIZES and width >= 32 and (expr.args[0].width >= 32 or expr.op == "zero_extend"):
            return self.of(moment, expr.args[0], width)
        if expr.op in ("add", "sub", "mul", "shl") and width >= 32:
            left, right = (self.of(moment, arg, width) for arg in expr.args)
            if expr.op != "shl":
                return left * right if expr.op == "mul" else left + right if expr.op == "add" else left - right
            if right.is_constant and 0 <= right.constant < width:
                return left * (1 << int(right.constant))
        return Polynomial.of(self._operated(moment, expr, reading.value))

    def on_entry(self, location: int, width: int) -> Polynomial:
        return self._named(self.held([State()] * len(self._runs), location), width)

    def _reading(self, seen: list[Value]) -> Reading:
        labelled = zip(seen[1:], self._secrets, strict=True)
        return Reading(seen[0], any(either(value.labels) & labels for value, labels in labelled))

    def _named(self, reading: Reading, width: int) -> Polynomial:
        value = values.truncate(reading.value, min(width, reading.value.width))
        if value.place and not value.pointers:
            return Polynomial.of(signed(value.place[1], value.width) if value.width >= 32 else value.number.ones)
        if value.place and (value.place[0].kind in _PLACED):
            root, offset = value.place
            return Polynomial.of(self._symbol(root, (0,), None, root, value)) + offset
        if value.vn is None:
            return Polynomial.of(self._symbol(object(), (0,), None, None, value))
        definition, known, delta = value.vn
        if known < 32:
            is_plain = self._made_range(definition, known).high + delta < 1 << known and delta > 0
            apart = delta * is_plain  # a narrow sum may well wrap round
            return Polynomial.of(self._narrow(ValueNumber(definition, known, delta - apart), reading.is_secret)) + apart
        if (definition, known) not in self._defined:
            self._depth += 1
            try:
                form = self._definition(definition, known) if self._depth < _MAX_DEPTH else None
            finally:
                self._depth -= 1
            # The range of a use may be narrower than that of the definition, so this says nothing of it.
            blank = Reading(value if known == value.width and value.pointers else values.unknown(0, known), reading[1])
            self._defined[definition, known] = form or Polynomial.of(self._leaf(ValueNumber(definition, known), blank))
        return self._defined[definition, known] + delta

    def _narrow(self, name: ValueNumber, is_secret: bool) -> Symbol:
        """The low bits of an index are no more than all of it. If a length bounds that, it beats their type's range."""
        is_new, blank = name not in self._symbols, values.unknown(0, name.width)
        made = blank if name.delta else values.number(0, name.width, self._made_range(name.definition, name.width))
        symbol = self._leaf(name, Reading(made, is_secret))
        ranged = symbol.facts

        def facts() -> list[Polynomial]:
            whole = self._named(Reading(values.unknown(0, 32).numbered(name.definition), is_secret), 32)
            below = Polynomial.of(symbol) - whole
            limits = (other for x in whole.symbols() for form in x.related() for other in form.symbols())
            return [below, *ranged()] if any(other.name for other in limits) else [*ranged(), below]

        if is_new and is_secret and not name.delta:
            symbol.facts = cache(facts)
        return symbol

    def with_whole_fields(self, form: Polynomial) -> Polynomial:
        """A length in an argument's field may be read once as a qword, and once as a dword."""
        whole = {}
        for symbol in form.symbols():
            match symbol.name:
                case ValueNumber((None, (Root() as root, int(start), _)), 32):
                    whole[symbol] = Polynomial.of(self._symbols.get((None, (root, start, start + 8)), symbol))
        return form.given(whole)

    def _definition(self, definition: tuple[int | None, Hashable], width: int) -> Polynomial | None:
        at, which = definition
        if at not in self.function.block_of:
            return None
        if isinstance(which, tuple) and which[0] == "merge":
            return self._merge(definition, at, which[1], width)
        if (made := self._made(definition)) is None:
            return None
        (moment, data), reading = made, self.read(*made)
        is_opened = reading.is_secret or _is_plain(data, width)
        form = self.of(moment, data, width) if is_opened else self._scaled(moment, data)
        if form and (reading.is_secret or _is_cheap(form)):
            return form
        is_new = definition not in self._symbols
        symbol = self._leaf(ValueNumber(definition, _natural(reading.value, width)), reading)
        if is_new and not form:  # such as the part of a length that an unrolled loop takes
            self._define(symbol, moment, relations.unresized(data))
        self._dear |= {symbol: form.given(self._dear)} if form else {}
        return Polynomial.of(symbol)

    def _made(self, definition: tuple[int | None, Hashable]) -> tuple[Moment, Expr] | None:
        """The instruction that computes a value, and how."""
        at, which = definition
        moment = self.moments(self.function.block_of[at].address).get(at) if at in self.function.block_of else None
        if moment is None:
            return None
        semantics = moment.operation.semantics
        made = [data for field, data in semantics.writes if field[:2] == (which, 0)]
        made += [store.data for number, store in enumerate(semantics.stores) if which == ("store", number)]
        return (moment, made[0]) if made else None

    def _made_range(self, definition: tuple[int | None, Hashable], width: int) -> Range:
        """Of a value's low bits where it is computed, and so wherever it is used."""
        made = self._made(definition)
        value = self.read(*made).value if made and made[1].width >= width else values.unknown(0, width)
        return intervals.unsigned(values.truncate(value, width).number, width)

    def _scaled(self, moment: Moment, expr: Expr) -> Polynomial | None:
        """clang extends the sign of an int and scales it by shifting it up, and then less far down."""
        if expr.op != "sar" or expr.args[1].op != "constant":
            return None
        form = self.of(moment, expr.args[0]).given(self._dear) * Fraction(1, 1 << expr.args[1].value)
        return form if all(factor.denominator == 1 for factor in form.terms.values()) else None

    def _leaf(self, name: ValueNumber, reading: Reading) -> Symbol:
        at = name.definition[0]
        block = self.function.block_of[at].address if at in self.function.block_of else None
        is_found = not reading.is_secret and not name.delta
        key = name if name.width < 32 else name.definition
        return self._symbol(key, self._rank(block, 1, at or 0), block, name if is_found else None, reading.value)

    def _symbol(
        self, key: Hashable, rank: tuple[int, ...], block: int | None, name: ValueNumber | Root | None, value: Value
    ) -> Symbol:
        if key not in self._symbols:
            symbol = self._symbols[key] = Symbol((*rank, len(self._symbols)), block, name, bool(value.pointers))
            symbol.facts, symbol.step = partial(_within_range, symbol, value), gcd(value.number.low, value.number.step)
        symbol = self._symbols[key]
        if isinstance(symbol.name, ValueNumber) and isinstance(name, ValueNumber) and name.width > symbol.name.width:
            symbol.name = name  # the program uses all of it, and a length is the same in its low half
        return symbol

    def _rank(self, block: int | None, *within: int) -> tuple[int, ...]:
        return (0,) if block is None else (len(self.dominators(block)), *within)

    def _merge(
        self, definition: tuple[int | None, Hashable], block: int, slot: Hashable, width: int
    ) -> Polynomial | None:
        if not all(block in run.entering for run in self._runs):
            return None
        reading = self.held([run.entering[block] for run in self._runs], slot)
        if counter := self._counter(block, slot):
            width = counter.width  # it is one symbol, however much of it is used
            if reading.is_secret and (form := self._in_step(block, slot, counter)):
                return form
        name = ValueNumber(definition, _natural(reading.value, width))
        symbol = self._symbol(
            definition, self._rank(block, 0), block, None if reading.is_secret else name, reading.value
        )

        def choices() -> list[Choice]:
            found = []
            for source in (*self._runs[0].arriving(block), *[None] * (block == self.function.address)):
                states = [State() if source is None else run.arriving(block).get(source) for run in self._runs]
                if all(states):
                    form = self._named(self.held([state for state in states if state], slot), width)
                    found.append(Choice(form, source, [], (block, source)))
            return found

        if not symbol.is_merge:
            symbol.is_merge, symbol.is_carried, symbol.choices = True, block in self._heads, cache(choices)
            if counter:
                ranged, own = symbol.facts, Polynomial.of(symbol)
                symbol.facts = cache(lambda: [*self._by_tested_counter(block, slot, counter, own), *ranged()])
        return Polynomial.of(symbol)

    def _counter(self, block: int, slot: Hashable) -> _Counter | None:
        """If a loop has one way in, and adds one constant to the slot on every way back."""
        run, definition = self._runs[0], (block, ("merge", slot))
        names = {source: run.machine.held(state, slot).vn for source, state in run.arriving(block).items()}
        back = {name for source, name in names.items() if block in self.dominators(source)}
        ways_in = [source for source in names if block not in self.dominators(source)]
        step = back.pop() if len(back) == len(ways_in) == 1 else None
        is_counted = step and step.definition == definition and step.delta
        return _Counter(ways_in[0], step.delta, step.width) if step and is_counted else None

    def _in_step(self, block: int, slot: Hashable, own: _Counter) -> Polynomial | None:
        """A counter with a secret start, by a public one of the same loop."""
        entering = [run.entering[block] for run in self._runs]
        public = (other for other in registers.GENERAL if not self.held(entering, other).is_secret)
        return next(filter(None, (self._by_counter(block, slot, own, other) for other in public)), None)

    def _by_tested_counter(self, block: int, slot: Hashable, own: _Counter, form: Polynomial) -> list[Polynomial]:
        """An unrolled loop may test one counter, and index by another."""
        ways_back = (state for source, state in self.likely.arriving(block).items() if source != own.way_in)
        tested = {side.vn.definition for x in ways_back if x.compared for side in x.compared[:2] if side.vn}
        others = [other for other in registers.GENERAL if (block, ("merge", other)) in tested]
        found = self._by_counter(block, slot, own, others[0]) if others and slot not in others else None
        return relations.equal(form, found) if found else []

    def _by_counter(self, block: int, slot: Hashable, own: _Counter, other: int) -> Polynomial | None:
        starting = [state for run in self._runs if (state := run.arriving(block).get(own.way_in))]
        counter = self._counter(block, other)
        if len(starting) < len(self._runs) or not counter or own.step % counter.step:
            return None
        now, start = (self.held(x, other) for x in ([run.entering[block] for run in self._runs], starting))
        steps = (self._named(now, counter.width) - self._named(start, counter.width)) * (own.step // counter.step)
        return self._named(self.held(starting, slot), own.width) + steps

    def held(self, states: Sequence[State], slot: Hashable) -> Reading:
        """`slot` is a register, or an object with the bytes of a cell."""
        return self._reading([run.machine.held(state, slot) for run, state in zip(self._runs, states, strict=True)])

    def _operated(self, moment: Moment, expr: Expr, value: Value) -> Symbol:
        """The result of an operator that is not linear."""
        key: Hashable = moment.operation.address, expr
        if expr.op == "and" and expr.args[1].op == "constant" and (masked := self.read(moment, expr.args[0]).value.vn):
            key = masked, expr.args[1]  # unoptimised code masks a value once to test it, and again to use it
        if key not in self._symbols:
            rank = self._rank(moment.block, 1, moment.operation.address)
            symbol = self._symbol(key, rank, moment.block, None, value)
            symbol.is_signed = self._may_be_negative(moment, expr)
            if expr.op == "shr" and relations.takes_sign(expr):
                self._signs.add(symbol)
            if expr.op == "select":
                symbol.facts, symbol.choices = tuple, cache(partial(self._selected, moment, expr))
            else:
                self._define(symbol, moment, expr)
        return self._symbols[key]

    def _may_be_negative(self, moment: Moment, expr: Expr) -> bool:
        if expr.op != "sar" and not (expr.op in ("remainder", "mix") and relations.divides_signed(moment.operation)):
            return False
        whole = expr.args[0] if expr.op == "sar" else Expr("register", max(expr.width, 16), value=registers.RAX)
        return intervals.signed(self.read(moment, whole).value.number, whole.width).low < 0

    def _define(self, symbol: Symbol, moment: Moment, expr: Expr) -> None:
        ranged = symbol.facts
        ways = partial(self.of, moment), lambda arg: self.read(moment, arg).is_secret
        symbol.facts = cache(
            lambda: [*relations.of_operator(symbol, moment.operation, expr, *ways, self._signs), *ranged()]
        )

    def _selected(self, moment: Moment, expr: Expr) -> list[Choice]:
        condition, *arms = expr.args
        found = []
        for flip, arm in enumerate(arms):
            code, is_tested = condition.value ^ flip, condition.op == "condition"
            facts = self._compared(moment.states, code) if is_tested else []
            flags = moment.states[0].compared if is_tested else None
            case = ((flags, code & ~1), code) if flags else ((moment.operation.address, expr), flip)
            found.append(Choice(self.of(moment, arm), moment.block, facts, case))
        return found

    def _tested(self, source: int, target: int) -> list[Polynomial]:
        """What holds on an edge."""
        states, condition = [run.arriving(target).get(source) for run in self._runs], self._condition(source, target)
        return self._compared(tuple(filter(None, states)), condition) if condition is not None and all(states) else []

    def is_unequal(self, source: int, target: int) -> bool:
        """Whether an edge is taken if two values differ."""
        return (condition := self._condition(source, target)) in RELATIONS and RELATIONS[condition][0] == "!="

    def _condition(self, source: int, target: int) -> int | None:
        block = self.function.blocks[source]
        control = block.operations[-1].semantics.control if block.operations else None
        if control is None or control.op != "condition" or len(set(block.successors)) != 2:
            return None
        return control.value ^ block.successors.index(target) if target in block.successors else None

    def _compared(self, states: tuple[State, ...], condition: int) -> list[Polynomial]:
        compared = [state.compared for state in states if state.compared]
        if len(compared) < len(states) or condition not in RELATIONS:
            return []
        relation, is_signed = RELATIONS[condition]
        is_order = relation not in ("==", "!=")
        if is_order and (compared[0].left.width < 32 if is_signed else compared[0].result_only):
            return []
        sides = [x.left for x in compared], [x.right for x in compared]
        left, right = (self._named(self._reading(side), 64) for side in sides)
        for symbol in (left - right).symbols() if is_signed and is_order else ():
            symbol.is_signed |= symbol.name is None
        return relations.of_comparison(left, relation, right, is_signed)


def _is_cheap(form: Polynomial) -> bool:
    is_small = len(form.terms) <= _MAX_MONOMIALS and all(abs(x) < _MAX_FACTOR for x in form.terms.values())
    return is_small and all(symbol.name for symbol in form.symbols())


def _is_plain(expr: Expr, width: int) -> bool:
    """Whether a public value is worth taking apart. The low half of a difference may be that of two pointers."""
    width = min(width, expr.width)
    if expr.op == "sub" and width < 64 and expr.args[1].op != "constant":
        return False
    is_linear = expr.op in (*relations.RESIZES, "add", "sub", "mul", "shl", "register", "load", "constant", "address")
    return is_linear and all(_is_plain(arg, width) for arg in expr.args)


def _natural(value: Value, width: int) -> int:
    """One width for all uses of a value that fits in a dword."""
    fits = not value.pointers and value.number.low >= -(1 << 31) and value.number.high < 1 << 32
    return min(width, 32 if fits else 64)


def _within_range(symbol: Symbol, value: Value) -> Iterator[Polynomial]:
    known, form = value.number, Polynomial.of(symbol)
    if not value.pointers and known.span < 1 << 32:
        yield form - known.high
        # A whole dword may be signed. What a merge is made of tells more than a range that an empty array has widened.
        is_loose = known.span >> 31 or (known.low < 0 and symbol.is_merge and not symbol.is_carried)
        yield from () if is_loose else [-form + known.low]
