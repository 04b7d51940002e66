"""Summarise a recursive function, by applying at its inner calls what the last round found, until that is what it does.

The first round takes those calls to leave nothing. Numbers and offsets are widened between rounds, and so are the
pointers that move at a call in the cycle. The inner calls then become `closing` calls of the final summary. If the
rounds do not settle, they count as calls of unknown code.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import fields, replace
from itertools import count

from vectbin.analysis.domain import intervals, roots
from vectbin.analysis.domain.cells import Contents, WeakUpdate
from vectbin.analysis.domain.labels import InputUses, Labels, positions
from vectbin.analysis.domain.roots import NUMBER, Kind
from vectbin.analysis.domain.state import State
from vectbin.analysis.domain.values import Part, Value
from vectbin.analysis.interproc.call_graph import Edge, callers_first
from vectbin.analysis.interproc.summary import NoSummary, Note, Obstacle, Summary, SummaryKey, summaries_among
from vectbin.ir.function import Function
from vectbin.ir.registers import ARGUMENTS, RAX

_MOST_ROUNDS = 8
_MOST_STEPS = 60_000
"""For all the rounds of all the functions in a cycle."""
_ALL_STEPS = 80_000
"""For all cycles. One inside another starts anew in each round of that, so their costs multiply."""


class Recursion:
    def __init__(self, done: dict[SummaryKey, Summary | Note], forget: Callable[[SummaryKey], None]) -> None:
        self._done, self._forget = done, forget
        self.edges: set[Edge] = set()
        """The calls that are part of a cycle."""
        self._assumed: dict[SummaryKey, Summary] = {}
        self._unsettled: set[SummaryKey] = set()
        self._discarded = 0
        """The steps of the rounds that were not the last."""

    def assumed(self, key: SummaryKey, function: Function, cycle: list[int]) -> Summary:
        """For a call of a function that is being summarised. Raises NoSummary."""
        if key in self._unsettled or (self._discarded > _ALL_STEPS and key not in self._assumed):
            raise NoSummary(Obstacle.RECURSIVE.note)
        self.edges.update(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
        unset = State(dict.fromkeys((RAX, *ARGUMENTS), Value(0, 64, ())))
        first = Summary(function, key[1], Labels(), InputUses(), unset, True, {}, {}, {}, [], [], frozenset(), {}, 0)
        return self._assumed.setdefault(key, first)

    def is_assumed(self, summary: Summary) -> bool:
        return self._assumed.get((summary.function.address, summary.facts)) is summary

    def settled(self, key: SummaryKey, summarize: Callable[[], Summary | Note]) -> Summary | Note:
        start, found = len(self._done), summarize()
        if key not in self._assumed:
            return found
        is_lost, steps = isinstance(found, Summary) and found.labels.unidentified, 0
        for rounds in count(1):
            assumed = self._assumed.pop(key)
            users = self._users(assumed, start)
            if isinstance(found, Summary):  # an earlier round's sums have fewer terms, and would circle for ever
                found.uses.sums |= assumed.uses.sums
            if isinstance(found, Summary) and set(_effects(_widened(found))) == set(_effects(assumed)):
                for summary in (found, *users.values()):
                    _close(summary, assumed, found)
                return found
            for user in users:
                self._forget(user)
            spent = sum(user.work for user in users.values()) + (found.work if isinstance(found, Summary) else 0)
            steps, self._discarded = steps + spent, self._discarded + spent
            # A walk down a list or a tree ends in memory that is not identified, and that would count as secret.
            if isinstance(found, Note) or (found.labels.unidentified and not is_lost):
                break
            if rounds == _MOST_ROUNDS or steps > _MOST_STEPS or self._discarded > _ALL_STEPS:
                break
            self._assumed[key] = _widened(found)
            found = summarize()
        self._unsettled.add(key)
        return summarize()

    def _users(self, assumed: Summary, start: int) -> dict[SummaryKey, Summary]:
        """The summaries from the `start`th on that rest on an assumed one."""
        made = summaries_among(dict(list(self._done.items())[start:]))
        return {key: summary for key, summary in made.items() if assumed in callers_first([summary])}


def with_moved_pointers(state: State, get: Callable[[State, int], Value]) -> State:
    """For a call in a cycle. An argument that has moved from an input may have moved any number of times."""
    state = state.copy()
    for location in ARGUMENTS:
        value = get(state, location)
        parts = tuple(_widened_part(*part) if part[0].kind is Kind.INPUT else part for part in value.parts)
        state.registers |= {location: value._replace(parts=parts)} if parts != value.parts else {}
    return state


def _widened_part(root: roots.Root, reach: intervals.Range) -> Part:
    if reach == roots.ZERO or (root.in_file and reach.exact):
        return root, reach
    return root, roots.ONWARDS if reach.low >= 0 else roots.EVERYWHERE


def _widened(summary: Summary) -> Summary:
    def value(old: Value) -> Value:
        numbers = (NUMBER, intervals.anything(old.width))
        return Value(old.labels, old.width, tuple(numbers if x[0] is NUMBER else _widened_part(*x) for x in old.parts))

    left = summary.exit.changed(value)
    for root, (words, updates) in left.objects.items():
        left.objects[root] = Contents(words, {key: WeakUpdate(stop, value(x)) for key, (stop, x) in updates.items()})
    return replace(summary, exit=left, calls=[], closing=[])


def _effects(summary: Summary) -> Iterator[Hashable]:
    """All that a caller gets from a summary, in a form that does not depend on how its labels are numbered."""

    def named(labels: int | None) -> Hashable:
        return labels is None or frozenset((summary.labels.sources[at // 2], at % 2) for at in positions(labels))

    yield summary.returns, summary.open_calls, named(summary.relevant)
    yield from ((at, named(x.labels), x.parts) for at, x in summary.exit.registers.items())
    for root, contents in summary.exit.objects.items():
        yield from (
            (root, *x[:2], named(x.value.labels), x.value.parts, named(x.may_clobber)) for x in contents.all_cells()
        )
        yield from ((root, key, stop, named(x.labels), x.parts) for key, (stop, x) in contents.weak_updates.items())
    uses = summary.uses
    yield from ((x.name, named(used)) for x in fields(uses) if type(used := getattr(uses, x.name)) is int)
    yield from ((named(bit), named(other)) for bit, other in uses.against.items())
    yield frozenset(uses.pointers.items()), frozenset(uses.sums), frozenset(uses.added)


def _close(summary: Summary, assumed: Summary, final: Summary) -> None:
    """Lead the calls of an assumed summary to the final one."""
    for call in [call for call in summary.calls if call.callee is assumed]:
        passed = {final.labels.existing(assumed.labels.source(bit)): mine for bit, mine in call.passed.items()}
        summary.calls.remove(call)
        summary.closing.append(call._replace(callee=final, passed=passed))
