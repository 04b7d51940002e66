"""What a comparison and a condition tell about the compared values and all that are related to them."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from vectbin.analysis.domain import intervals, roots, values
from vectbin.analysis.domain.cells import EMPTY
from vectbin.analysis.domain.intervals import Range
from vectbin.analysis.domain.labels import indirect
from vectbin.analysis.domain.memory import Memory
from vectbin.analysis.domain.roots import FAR, NUMBER, Kind, Root
from vectbin.analysis.domain.state import AbstractMachine, Compared, State
from vectbin.analysis.domain.values import Value, ValueNumber

# x86 condition codes: the relation, and whether it is signed. A code with its low bit flipped is the opposite.
RELATIONS = {
    2: ("<", False), 3: (">=", False), 4: ("==", False), 5: ("!=", False), 6: ("<=", False), 7: (">", False),
    8: ("<", True), 9: (">=", True), 12: ("<", True), 13: (">=", True), 14: ("<=", True), 15: (">", True),
}  # fmt: skip
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_SIGN_TESTS = (8, 9)


class Guards:
    def __init__(self, machine: AbstractMachine) -> None:
        self.machine = machine
        self.limits: dict[Hashable, set[int]] = defaultdict(set)
        """What each definition is compared with. A loop's counter is likely to stop there."""
        self.masked: dict[Hashable, tuple[ValueNumber, int]] = {}
        """For a definition that keeps neighbouring bits of a byte: that byte up to the highest, and the lowest bit."""
        self.inputs_are_pointers = False
        """Whether offsets from an input are taken not to wrap around."""

    def refine(self, state: State, condition: int) -> State:
        """The state in which `condition` holds. An impossible condition teaches nothing: no path is ever dropped."""
        for known in self._learn(state.compared, condition):
            assert known.vn is not None
            state = self._with_input(state, known.vn).changed(_narrower(known), known.vn.definition)
        return state

    def refine_value(self, state: State, value: Value, condition: int) -> Value:
        for known in self._learn(state.compared, condition):
            value = _narrower(known)(value)
        return value

    def assume(self, state: State, value: Value, number: int) -> State:
        """The state in which a numbered value is `number`."""
        if value.vn is None:
            return state
        known = Value(value.labels, value.width, ((NUMBER, intervals.exactly(number, value.width)),), value.vn)
        return state.changed(_narrower(known), value.vn.definition)

    def excludes(self, state: State, condition: int) -> bool:
        """Whether `condition` cannot hold."""
        if state.compared is None or not _speaks_of(state.compared, condition):
            return False
        (left, right, _), (relation, signed) = state.compared, RELATIONS[condition]
        root, mine, theirs = _comparable(left, relation, right, signed)
        if root is not None and not (roots.is_bounded(mine) and roots.is_bounded(theirs)):
            return False
        may_wrap = root is not None and root.kind is Kind.INPUT and not self.inputs_are_pointers
        return (relation in ("==", "!=") or not may_wrap) and _restrict(mine, relation, theirs) is None

    def _learn(self, compared: Compared | None, condition: int) -> list[Value]:
        if compared is None or not _speaks_of(compared, condition):
            return []
        (left, right, _), (relation, signed) = compared, RELATIONS[condition]
        sides = ((left, relation, right), (right, _MIRRORED[relation], left))
        found = [known for side in sides if side[0].vn and (known := self._bound(*side, signed))]
        return [*found, *filter(None, map(self._unmasked, found))] if self.masked else found

    def _unmasked(self, known: Value) -> Value | None:
        """What a bound on some of a value's low bits says of all up to those."""
        assert known.vn is not None
        if known.vn.definition not in self.masked or known.vn.delta or known.vn.width < 8:
            return None
        (name, lowest), reach = self.masked[known.vn.definition], known.number
        if reach.low < 0 or reach.high >> name.width:
            return None
        bounded = intervals.make(reach.low, reach.high | lowest - 1, 1, name.width)
        return Value(0, name.width, ((NUMBER, bounded),), name)

    def _bound(self, value: Value, relation: str, other: Value, signed: bool) -> Value | None:
        assert value.vn is not None
        width = value.width
        root, mine, theirs = _comparable(value, relation, other, signed)
        if root is not None:
            ordered = root.kind is not Kind.INPUT or relation in ("==", "!=") or type(self.machine.memory) is Memory
            if not ordered or not roots.is_bounded(mine) or not roots.is_bounded(theirs):
                return None
        self.limits[value.vn.definition] |= {theirs.low - value.vn.delta, theirs.high - value.vn.delta}
        bounded = _restrict(mine, relation, theirs)
        if bounded is None or bounded == mine:
            return None
        if root is not None:
            return value._replace(parts=((root, bounded),))
        if value.pointers and (bounded.span >> 32 or relation == "==" or value.pointers[0][0].kind < Kind.UNKNOWN):
            return None  # it may be a pointer, and that is worth more than this bound
        return Value(value.labels, width, ((NUMBER, intervals.truncate(bounded, width)),), value.vn)

    def _with_input(self, state: State, vn: ValueNumber) -> State:
        """The state with a place for facts about the input `vn`, if that input is still where it was."""
        made_at, what = vn.definition
        if made_at is not None:
            return state
        state = state.copy()
        if isinstance(what, int):
            state.registers.setdefault(what, self.machine.on_entry(what))
        elif isinstance(what, tuple) and isinstance(what[0], Root):
            memory, root = self.machine.memory, what[0]
            cell = memory.cell(state.objects.get(root, EMPTY), *what)
            if cell.value.vn and cell.value.vn.definition == vn.definition:
                memory.put(state.objects, root, cell)
        return state


def _speaks_of(compared: Compared, condition: int) -> bool:
    """Whether the condition is a relation between the two compared values."""
    if condition in _SIGN_TESTS:
        return not _may_overflow(compared.left, compared.right)
    return condition in RELATIONS and (not compared.result_only or RELATIONS[condition][0] in ("==", "!="))


def _comparable(value: Value, relation: str, other: Value, signed: bool) -> tuple[Root | None, Range, Range]:
    """Two values as offsets from a root that they share, or else as numbers."""
    root = _common_root(value, other)
    if root is not None:
        apart = other.parts[0][0].key - root.key if root.kind is Kind.IMAGE else 0
        return root, value.parts[0][1], roots.shifted(other.parts[0][1], Range(apart, apart, 0))
    mine, theirs = value.number, other.number
    if relation in ("==", "!="):
        signed = mine.low < 0 or theirs.low < 0
    view = intervals.signed if signed else intervals.unsigned
    return None, view(mine, value.width), view(theirs, value.width)


def _may_overflow(left: Value, right: Value) -> bool:
    a, b = intervals.signed(left.number, left.width), intervals.signed(right.number, left.width)
    return not -(1 << left.width - 1) <= a.low - b.high <= a.high - b.low < 1 << left.width - 1


def _common_root(a: Value, b: Value) -> Root | None:
    if len(a.parts) != 1 or len(b.parts) != 1 or a.parts[0][0] is NUMBER:
        return None
    first, second = a.parts[0][0], b.parts[0][0]
    same = (first == second and not first.is_many) or first.kind is second.kind is Kind.IMAGE
    return first if same else None


def _restrict(mine: Range, relation: str, theirs: Range) -> Range | None:
    if relation == "!=":
        if not theirs.exact:
            return mine
        return intervals.clip(mine, mine.low + (mine.low == theirs.low), mine.high - (mine.high == theirs.low))
    low = mine.low if relation[0] == "<" else theirs.low + (relation == ">")
    high = mine.high if relation[0] == ">" else theirs.high - (relation == "<")
    return intervals.clip(mine, low, high)


def _narrower(known: Value) -> Callable[[Value], Value]:
    """A function that applies what is `known` to any value related to it."""
    assert known.vn is not None
    definition, known_width, known_delta = known.vn
    root, bound = known.parts[0]

    def narrow(value: Value) -> Value:
        vn = value.vn
        if vn is None or vn.definition != definition:
            return value if not value.low or (low := narrow(value.low)) is value.low else _with_low(value, low)
        apart = vn.delta - known_delta
        if root is not NUMBER:
            if vn.width < 64 or len(value.parts) != 1 or value.parts[0][0] != root:
                return value
            reach = intervals.clip(value.parts[0][1], bound.low + apart, min(bound.high + apart, FAR))
            return values.make(Value, (value.labels, value.width, ((root, reach),), vn, value.low)) if reach else value
        width = min(vn.width, known_width)
        cut = intervals.truncate(intervals.unsigned(bound, known.width) if known.width > known_width else bound, width)
        moved = intervals.apply("add", cut, intervals.exactly(apart, width), width)
        piece = values.truncate(value, width)
        reach = intervals.meet(piece.number, moved, width)
        # Compilers use a register that was found to be zero in place of that constant.
        labels = indirect(piece.labels) if reach[:2] == (0, 0) else piece.labels
        piece = values.make(Value, (labels, width, ((NUMBER, reach),), piece.vn, piece.low))
        return piece if width == value.width else _with_low(value, piece)

    return narrow


def _with_low(value: Value, low: Value | None) -> Value:
    """`value`, given better knowledge of its low bits."""
    assert low is not None
    whole = value.number
    if not value.pointers and whole.low >= 0 and whole.high >> low.width == 0:
        whole = intervals.meet(whole, intervals.zero_extend(low.number, low.width, value.width), value.width)
    elif not value.pointers and -(1 << low.width - 1) <= whole.low <= whole.high < 1 << low.width - 1:
        whole = intervals.meet(whole, intervals.sign_extend(low.number, low.width, value.width), value.width)
    else:
        return value._replace(low=low)
    labels = indirect(value.labels) if whole[:2] == (0, 0) else value.labels
    return Value(labels, value.width, ((NUMBER, whole),), value.vn, low)
