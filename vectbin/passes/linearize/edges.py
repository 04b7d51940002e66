"""Write the way from one moment of a region to the next."""

from collections.abc import Mapping

from vectbin.ir import registers
from vectbin.passes.linearize import area
from vectbin.passes.linearize.area import Area
from vectbin.passes.linearize.code import Code, name
from vectbin.passes.linearize.loops import PATIENCE, Limit
from vectbin.passes.linearize.phi import Handover
from vectbin.passes.linearize.schedule import Schedule, ScheduleState, block_of


class Edges:
    def __init__(self, code: Code, schedule: Schedule, space: Area, limits: Mapping[int, Limit]) -> None:
        """`limits` holds those that need a counter."""
        self.code, self.schedule, self.space, self.limits = code, schedule, space, limits
        self.handover = Handover(code, space)
        self.labels = {moment: code.label() for moment in schedule.moments}

    def variable(self, head: int) -> str:
        return f"{self.code.prefix}_bound_{head:x}"

    def busy(self, waiting: frozenset[int], *nodes: int) -> int:
        busy = self.space.held(waiting)
        for node in nodes:
            busy |= self.space.live(node)
        return busy

    def choose(self, moment: ScheduleState, condition: str, taken: int, other: int) -> None:
        """A public branch stays one."""
        following = self._destination(moment, taken)
        label = following or self.code.label()
        self.code.add(f"j{condition} {label}", role="original")
        self.follow(moment, other)
        if not following:
            self.code.add(f"{label}:")
            self.follow(moment, taken)

    def _destination(self, moment: ScheduleState, node: int) -> str | None:
        """The label that an edge leads to, if it needs no code."""
        following = self.schedule.after(moment.waiting, [node])
        counted = self.limits.keys() & self.schedule.entered(moment.node, node)
        if following != (node, moment.waiting) or counted:
            return None
        idle = node < 0 and block_of(node) not in self.limits
        return self.labels[ScheduleState(block_of(node), moment.waiting) if idle else following]

    def follow(self, moment: ScheduleState, node: int) -> None:
        if label := self._destination(moment, node):
            self.code.add(f"jmp {label}")
        else:
            self.arrive(moment, {node: area.PREDICATE})

    def split(self, moment: ScheduleState, conditions: Mapping[int, str]) -> None:
        """A secret branch: each edge's predicate is the block's, if its condition holds."""
        code, edges = self.code, {}
        following = self.schedule.after(moment.waiting, conditions).node
        with code.borrow(self.busy(moment.waiting, *conditions)) as spare:
            for node, edge in zip(sorted(conditions, key=lambda node: node == following), area.EDGES, strict=True):
                edges[node] = self.edge_slot(moment, node, following, edge)
                code.add(
                    f"mov {name(spare, 4)}, 0", f"cmov{conditions[node]} {name(spare)}, {code.slot(area.PREDICATE)}"
                )
                code.add(f"mov {code.slot(edges[node])}, {name(spare)}")
        self.arrive(moment, edges)

    def edge_slot(self, moment: ScheduleState, node: int, following: int, spare: int) -> int:
        if node == following:
            return area.PREDICATE
        return spare if node in moment.waiting else self.space.kept[node].start

    def arrive(self, moment: ScheduleState, edges: Mapping[int, int], others: tuple[int, ...] = ()) -> None:
        """Take edges, given by where their predicates are, and go on. `others` were taken already."""
        waiting, code = moment.waiting, self.code
        following = self.schedule.after(waiting, (*edges, *others))
        node, busy = following.node, self.busy(waiting.union(others) - {following.node}, *edges, following.node)
        direct = node in edges and node not in waiting
        keeps_flags = direct and waiting.isdisjoint(edges)
        flags = self.busy(frozenset(), *(to for to in edges if not (to == node and keeps_flags)))
        code.save_flags(flags)
        for to in (to for to in edges if to != node):
            (self.handover.offer if to in waiting else self.handover.leave)(to, edges[to], busy)
        if node not in edges:
            self.handover.take(node, self.busy(following.waiting, node), not following.waiting)
        elif not direct:
            self.handover.join(node, self.busy(following.waiting, node), not following.waiting)
        if not direct and not following.waiting and node != self.schedule.region.landing:
            code.add(f"mov {code.slot(area.PREDICATE)}, -1")
        if not keeps_flags:
            code.restore_flags(self.space.live(node), self.busy(following.waiting, node))
        self.go(moment.node, following)

    def go(self, node: int | None, following: ScheduleState) -> None:
        code = self.code
        for head in (head for head in self.schedule.entered(node, following.node) if head in self.limits):
            limit, counter = self.limits[head], code.slot(self.space.counters[head])
            if limit.kind != "learned":
                code.add(f"mov {counter}, {PATIENCE if limit.count is None else limit.count}")
                continue
            with code.borrow(self.busy(following.waiting, following.node)) as spare:
                code.add(f"mov {name(spare)}, [rip+{self.variable(head)}]", f"mov {counter}, {name(spare)}")
        code.add(f"jmp {self.labels[following]}")

    def go_round(self, moment: ScheduleState) -> None:
        """Past its limit a decoy is dropped. A real path goes on, so that no bound can cut a loop short."""
        code, head = self.code, block_of(moment.node)
        again, live = self.labels[ScheduleState(head, moment.waiting)], self.space.live(head)
        if limit := self.limits.get(head):
            counter, real = code.slot(self.space.counters[head]), code.label()
            within = code.label() if live & registers.FLAGS else again
            code.save_flags(live)
            code.add(f"sub {counter}, 1", f"jae {within}")
            if moment.waiting:
                code.add(f"cmp {code.slot(area.PREDICATE)}, 0")
                code.add(f"jne {real}", role="barrier")
                self.arrive(moment, {})
            code.add(f"{real}:", *(["ud2"] if limit.kind == "declared" else [f"mov {counter}, 0"]))
            code.add(*([f"lock inc qword ptr [rip+{self.variable(head)}]"] if limit.kind == "learned" else []))
            if within != again:
                code.add(f"{within}:")
                code.restore_flags(live, self.busy(moment.waiting, head))
        code.add(f"jmp {again}")
