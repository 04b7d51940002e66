"""Write the way from one state of a region to the next."""

from collections.abc import Callable, Mapping

from vectbin.codegen.inst import Operand, inst, memory, variable
from vectbin.ir import registers
from vectbin.passes.linearize import area
from vectbin.passes.linearize.area import Area
from vectbin.passes.linearize.builder import RegionBuilder
from vectbin.passes.linearize.loops import PATIENCE, LoopBound
from vectbin.passes.linearize.phi import Phis
from vectbin.passes.linearize.schedule import Schedule, ScheduleState, block_of


class Edges:
    def __init__(
        self,
        code: RegionBuilder,
        schedule: Schedule,
        space: Area,
        bounds: Mapping[int, LoopBound],
        count_trips: Callable[[int, frozenset[int]], Operand],
    ) -> None:
        """`bounds` holds those that need a counter. `count_trips` writes the code for a computed one."""
        self._count_trips = count_trips
        self.code, self.schedule, self.space, self.bounds = code, schedule, space, bounds
        self.phis = Phis(code, space)
        self.labels = {state: code.label() for state in schedule.states}

    def variable(self, head: int) -> str:
        return f"{self.code.prefix}_bound_{head:x}"

    def busy(self, waiting: frozenset[int], *nodes: int) -> int:
        busy = self.space.held(waiting)
        for node in nodes:
            busy |= self.space.live(node)
        return busy

    def choose(self, state: ScheduleState, condition: str, taken: int, other: int) -> None:
        """A public branch stays one."""
        following = self._destination(state, taken)
        label = following or self.code.label()
        self.code.jump(condition, label, "original")
        self.follow(state, other)
        if not following:
            self.code.place(label)
            self.follow(state, taken)

    def _destination(self, state: ScheduleState, node: int) -> Operand | None:
        """The label that an edge leads to, if it needs no code."""
        following = self.schedule.after(state.waiting, [node])
        counted = self.bounds.keys() & self.schedule.entered(state.node, node)
        if following != (node, state.waiting) or counted:
            return None
        idle = node < 0 and block_of(node) not in self.bounds
        return self.labels[ScheduleState(block_of(node), state.waiting) if idle else following]

    def follow(self, state: ScheduleState, node: int) -> None:
        if label := self._destination(state, node):
            self.code.put("jmp", label)
        else:
            self.arrive(state, {node: area.PREDICATE})

    def split(self, state: ScheduleState, conditions: Mapping[int, str]) -> None:
        """A secret branch: each edge's predicate is the block's, if its condition holds."""
        code, edges = self.code, {}
        following = self.schedule.after(state.waiting, conditions).node
        with code.borrow(self.busy(state.waiting, *conditions)) as spare:
            for node, edge in zip(sorted(conditions, key=lambda node: node == following), area.EDGES, strict=True):
                edges[node] = self.edge_slot(state, node, following, edge)
                code.predicate_if(conditions[node], spare)
                code.put("mov", code.slot(edges[node]), spare)
        self.arrive(state, edges)

    def edge_slot(self, state: ScheduleState, node: int, following: int, spare: int) -> int:
        if node == following:
            return area.PREDICATE
        return spare if node in state.waiting else self.space.kept[node].start

    def arrive(self, state: ScheduleState, edges: Mapping[int, int], others: tuple[int, ...] = ()) -> None:
        """Take edges, given by where their predicates are, and go on. `others` were taken already."""
        waiting, code = state.waiting, self.code
        following = self.schedule.after(waiting, (*edges, *others))
        node, busy = following.node, self.busy(waiting.union(others) - {following.node}, *edges, following.node)
        direct = node in edges and node not in waiting
        keeps_flags = direct and waiting.isdisjoint(edges)
        flags = self.busy(frozenset(), *(to for to in edges if not (to == node and keeps_flags)))
        code.save_flags(flags)
        for to in (to for to in edges if to != node):
            (self.phis.offer if to in waiting else self.phis.leave)(to, edges[to], busy)
        if node not in edges:
            self.phis.take(node, self.busy(following.waiting, node), not following.waiting)
        elif not direct:
            self.phis.join(node, self.busy(following.waiting, node), not following.waiting)
        if not direct and not following.waiting and node != self.schedule.region.landing:
            code.put("mov", code.predicate, -1)
        if not keeps_flags:
            code.restore_flags(self.space.live(node), self.busy(following.waiting, node))
        self.go(state.node, following)

    def go(self, node: int | None, following: ScheduleState) -> None:
        code = self.code
        for head in (head for head in self.schedule.entered(node, following.node) if head in self.bounds):
            bound, counter = self.bounds[head], code.slot(self.space.counters[head])
            if bound.kind not in ("learned", "computed"):
                code.put("mov", counter, PATIENCE if bound.count is None else bound.count)
                continue
            count = (
                variable(self.variable(head)) if bound.kind == "learned" else self._count_trips(head, following.waiting)
            )
            with code.borrow(self.busy(following.waiting, following.node)) as spare:
                code.put("mov", spare, count)
                if bound.least:
                    code.put("lea", spare, memory(spare, bound.least))
                code.put("mov", counter, spare)
        code.put("jmp", self.labels[following])

    def go_round(self, state: ScheduleState) -> None:
        """Past its bound a decoy is dropped. A real path goes on, so that no bound can cut a loop short."""
        code, head = self.code, block_of(state.node)
        again, live = self.labels[ScheduleState(head, state.waiting)], self.space.live(head)
        if bound := self.bounds.get(head):
            counter, real = code.slot(self.space.counters[head]), code.label()
            within = code.label() if live & registers.FLAGS else again
            code.save_flags(live)
            code.put("sub", counter, 1)
            code.put("jae", within)
            if state.waiting:
                code.put("cmp", code.predicate, 0)
                code.jump("ne", real, "barrier")
                self.arrive(state, {})
            code.place(real)
            code.add(inst("ud2") if bound.kind == "declared" else inst("mov", counter, 0))
            if bound.kind == "learned":
                code.put("lock inc", variable(self.variable(head)))
            if within != again:
                code.place(within)
                code.restore_flags(live, self.busy(state.waiting, head))
        code.put("jmp", again)
