"""Write a region: its way in, each block at each moment, the edges between them, and its way out."""

from collections.abc import Mapping

from iced_x86 import OpKind, RflagsBits

from vectbin.analysis.roots import FRAME
from vectbin.emit.relocate import CONDITIONS
from vectbin.program import keys, registers
from vectbin.program.function import Block, Ending
from vectbin.program.operation import Flow
from vectbin.rewrite import holders
from vectbin.rewrite.branches import area
from vectbin.rewrite.branches.area import Area
from vectbin.rewrite.branches.code import Code, name
from vectbin.rewrite.branches.decoys import Decoy, Decoys
from vectbin.rewrite.branches.handover import Handover
from vectbin.rewrite.branches.instructions import Instructions
from vectbin.rewrite.branches.loops import PATIENCE, Limit
from vectbin.rewrite.branches.schedule import Moment, Schedule, block_of
from vectbin.rewrite.detour import Detour, KeepFramePointer, Lowered, Resume, Step, Text
from vectbin.rewrite.stub import Assignment, Refusal, Rewritten, old_address, pointer_to

_PAGE = 4096
_ODD_FLAGS = RflagsBits.AF | RflagsBits.PF


class Flows:
    def __init__(
        self,
        rewritten: Rewritten,
        schedule: Schedule,
        limits: Mapping[int, Limit],
        decoys: Decoys,
        chosen: Mapping[int, Decoy],
    ) -> None:
        """Raises Refusal, as does `write`."""
        self.schedule, self.region, self.decoys, self.slots = schedule, schedule.region, decoys, decoys.slots
        self.live, self.limits = rewritten.live, {head: limit for head, limit in limits.items() if limit.enforced}
        self.space = Area(schedule, self.slots, rewritten, self.limits, len(decoys.anchors.taken))
        self.prefix = f".Lregion_{rewritten.function.address:x}_{self.region.entry:x}"
        reads_parity = any(op.instruction.rflags_read & _ODD_FLAGS for op in rewritten.function.operations())
        self.code = Code(self.prefix, reads_parity)
        self.handover = Handover(self.code, self.space)
        self.instructions = Instructions(self.code, rewritten, self.space, decoys, chosen)
        self.labels = {moment: self.code.label() for moment in schedule.moments}
        self.lowered = self.slots.start - self.space.bottom

    def write(self) -> Detour:
        self._enter()
        for moment in self.schedule.moments:
            self.code.stretches.append([])
            self.code.origin = block_of(moment.node)
            self.code.add(f"{self.labels[moment]}:")
            if moment.node == self.region.landing:
                self._leave()
            elif moment.node < 0:
                self._go_round(moment)
            else:
                self._block(self.region.blocks[moment.node], moment)
        _drop_idle_jumps(self.code)
        variables = [self._variable(head) for head, limit in self.limits.items() if limit.kind == "learned"]
        return Detour(self.code.stretches, -self.slots.start if self.slots.root == FRAME else None, variables)

    def _variable(self, head: int) -> str:
        return f"{self.prefix}_bound_{head:x}"

    def _enter(self) -> None:
        code, entry = self.code, self.region.entry
        code.origin = entry
        for done in range(0, self.lowered, _PAGE):
            # A page at a time, so that a guard page is not skipped.
            step = min(self.lowered - done, _PAGE)
            code.add(f"lea rsp, [rsp-{step}]")
            code.step(Lowered(done + step))
            code.add(f"mov {code.slot(area.PREDICATE)}, -1")
        operations = (operation for block in self.region.blocks.values() for operation in block.operations)
        if any(operation.access.writes >> registers.RBP & 1 for operation in operations):
            code.step(KeepFramePointer(entry, area.CALLERS_FRAME))
        for number, (holder, _) in enumerate(self.decoys.anchors.taken.values(), 1):
            with code.borrow(self.live[entry], holder.reads) as spare:
                code.add(f"mov {name(spare)}, {holder.operand(Assignment({}, self.lowered, ''), 8)}")
                code.add(f"mov [rsp+{self.space.size - 8 * number}], {name(spare)}")
        self._go(None, Moment(entry, frozenset()))

    def _leave(self) -> None:
        code, landing = self.code, self.region.ends[self.region.landing]
        code.add(*(f"mov qword ptr [rsp+{offset}], 0" for offset in sorted(code.touched)))
        code.add(f"lea rsp, [rsp+{self.instructions.shift(landing.address)}]")
        following = landing.successors[0] if landing.successors else None
        direct = following is not None and self.decoys.facts.function.blocks[following].operations
        code.step(Resume(landing.address, following if following and direct else landing.address))

    def _busy(self, waiting: frozenset[int], *nodes: int) -> int:
        busy = self.space.held(waiting)
        for node in nodes:
            busy |= self.space.live(node)
        return busy

    def _block(self, block: Block, moment: Moment) -> None:
        targets, last = self.schedule.successors(block.address), block.operations[-1]
        after = [*(self.live[op.address] for op in block.operations[1:]), self._busy(frozenset(), *block.successors)]
        for operation, live in zip(block.operations, after, strict=True):
            self.instructions.write(operation, live, moment.waiting)
        if block.ending is Ending.INDIRECT_JUMP:
            self._dispatch(block, moment, targets)
        elif last.flow is not Flow.BRANCH or len(set(block.successors)) == 1:
            self._follow(moment, targets[block.successors[0]])
        elif not last.instruction.is_jcc_short_or_near:
            raise Refusal(f"the instruction at {keys.address_of(last.address):#x} cannot run as a decoy")
        else:
            taken, other = (CONDITIONS[last.instruction.condition_code - 1 ^ flip] for flip in (0, 1))
            ways = dict(zip(block.successors, (taken, other), strict=True))
            if len(targets) == 1:
                self._unless_aborting(moment, ways, targets)
            elif block.address in self.schedule.secret:
                self._split(moment, {targets[to]: condition for to, condition in ways.items()})
            else:
                self._choose(moment, taken, *(targets[to] for to in block.successors))

    def _choose(self, moment: Moment, condition: str, taken: int, other: int) -> None:
        """A public branch stays one."""
        following = self._destination(moment, taken)
        label = following or self.code.label()
        self.code.add(f"j{condition} {label}", role="original")
        self._follow(moment, other)
        if not following:
            self.code.add(f"{label}:")
            self._follow(moment, taken)

    def _destination(self, moment: Moment, node: int) -> str | None:
        """The label that an edge leads to, if it needs no code."""
        following = self.schedule.after(moment.waiting, [node])
        counted = self.limits.keys() & self.schedule.entered(moment.node, node)
        if following != (node, moment.waiting) or counted:
            return None
        idle = node < 0 and block_of(node) not in self.limits
        return self.labels[Moment(block_of(node), moment.waiting) if idle else following]

    def _follow(self, moment: Moment, node: int) -> None:
        if label := self._destination(moment, node):
            self.code.add(f"jmp {label}")
        else:
            self._arrive(moment, {node: area.PREDICATE})

    def _split(self, moment: Moment, conditions: Mapping[int, str]) -> None:
        """A secret branch: each edge's predicate is the block's, if its condition holds."""
        code, edges = self.code, {}
        following = self.schedule.after(moment.waiting, conditions).node
        with code.borrow(self._busy(moment.waiting, *conditions)) as spare:
            for node, edge in zip(sorted(conditions, key=lambda node: node == following), area.EDGES, strict=True):
                edges[node] = self._edge_slot(moment, node, following, edge)
                code.add(
                    f"mov {name(spare, 4)}, 0", f"cmov{conditions[node]} {name(spare)}, {code.slot(area.PREDICATE)}"
                )
                code.add(f"mov {code.slot(edges[node])}, {name(spare)}")
        self._arrive(moment, edges)

    def _edge_slot(self, moment: Moment, node: int, following: int, spare: int) -> int:
        if node == following:
            return area.PREDICATE
        return spare if node in moment.waiting else self.space.kept[node].start

    def _arrive(self, moment: Moment, edges: Mapping[int, int], others: tuple[int, ...] = ()) -> None:
        """Take edges, given by where their predicates are, and go on. `others` were taken already."""
        waiting, code = moment.waiting, self.code
        following = self.schedule.after(waiting, (*edges, *others))
        node, busy = following.node, self._busy(waiting.union(others) - {following.node}, *edges, following.node)
        direct = node in edges and node not in waiting
        keeps_flags = direct and waiting.isdisjoint(edges)
        flags = self._busy(frozenset(), *(to for to in edges if not (to == node and keeps_flags)))
        code.save_flags(flags)
        for to in (to for to in edges if to != node):
            (self.handover.offer if to in waiting else self.handover.leave)(to, edges[to], busy)
        if node not in edges:
            self.handover.take(node, self._busy(following.waiting, node), not following.waiting)
        elif not direct:
            self.handover.join(node, self._busy(following.waiting, node), not following.waiting)
        if not direct and not following.waiting and node != self.region.landing:
            code.add(f"mov {code.slot(area.PREDICATE)}, -1")
        if not keeps_flags:
            code.restore_flags(self.space.live(node), self._busy(following.waiting, node))
        self._go(moment.node, following)

    def _go(self, node: int | None, following: Moment) -> None:
        code = self.code
        for head in (head for head in self.schedule.entered(node, following.node) if head in self.limits):
            limit, counter = self.limits[head], code.slot(self.space.counters[head])
            if limit.kind != "learned":
                code.add(f"mov {counter}, {PATIENCE if limit.count is None else limit.count}")
                continue
            with code.borrow(self._busy(following.waiting, following.node)) as spare:
                code.add(f"mov {name(spare)}, [rip+{self._variable(head)}]", f"mov {counter}, {name(spare)}")
        code.add(f"jmp {self.labels[following]}")

    def _go_round(self, moment: Moment) -> None:
        """Past its limit a decoy is dropped. A real path goes on, so that no bound can cut a loop short."""
        code, head = self.code, block_of(moment.node)
        again, live = self.labels[Moment(head, moment.waiting)], self.live[head]
        if limit := self.limits.get(head):
            counter, real = code.slot(self.space.counters[head]), code.label()
            within = code.label() if live & registers.FLAGS else again
            code.save_flags(live)
            code.add(f"sub {counter}, 1", f"jae {within}")
            if moment.waiting:
                code.add(f"cmp {code.slot(area.PREDICATE)}, 0")
                code.add(f"jne {real}", role="barrier")
                self._arrive(moment, {})
            code.add(f"{real}:", *(["ud2"] if limit.kind == "declared" else [f"mov {counter}, 0"]))
            code.add(*([f"lock inc qword ptr [rip+{self._variable(head)}]"] if limit.kind == "learned" else []))
            if within != again:
                code.add(f"{within}:")
                code.restore_flags(live, self._busy(moment.waiting, head))
        code.add(f"jmp {again}")

    def _unless_aborting(self, moment: Moment, ways: Mapping[int, str], targets: Mapping[int, int]) -> None:
        code, (node,) = self.code, targets.values()
        end, condition = next((to, condition) for to, condition in ways.items() if to not in targets)
        aborts, live = code.label(), self.space.live(node)
        with code.keeping_flags(live, self._busy(moment.waiting, node)):
            with code.borrow(registers.EVERYTHING) as spare:
                code.add(f"mov {name(spare, 4)}, 0", f"cmov{condition} {name(spare)}, {code.slot(area.PREDICATE)}")
                code.add(f"test {name(spare)}, {name(spare)}")
            code.add(f"jne {aborts}", role="barrier")
        self._follow(moment, node)
        code.add(f"{aborts}:")
        self._abort(end)

    def _abort(self, end: int) -> None:
        old = self.region.aborts[end]
        lines = (
            ["ud2"] if old is None else [f"lea rsp, [rsp+{self.instructions.shift(end)}]", f"jmp {old_address(old)}"]
        )
        self.code.add(*lines)

    def _dispatch(self, block: Block, moment: Moment, targets: Mapping[int, int]) -> None:
        """Compare the pointer with each proven target."""
        code, jump = self.code, block.operations[-1]
        if self._busy(frozenset(), *targets) & registers.FLAGS:
            raise Refusal("flags are live across an indirect jump")
        busy = self._busy(moment.waiting, *targets.values()) | jump.access.reads
        if jump.instruction.op0_kind == OpKind.REGISTER:
            pointer = name(registers.fields(jump.instruction.op0_register)[0].location)
        else:
            pointer = holders.memory_operand(jump, Assignment({}, self.instructions.shift(jump.address), ""), 8)
        secret = block.address in self.schedule.secret
        following = self.schedule.after(moment.waiting, targets.values()).node
        ways = sorted(self.region.targets[block.address].items(), key=lambda way: targets.get(way[1]) == following)
        labels, edges = {to: code.label() for _, to in ways}, {}
        for address, to in ways:
            node = targets.get(to)
            edge = (
                area.EDGES[0] if node is None or not secret else self._edge_slot(moment, node, following, area.EDGES[0])
            )
            with code.borrow(busy, jump.access.reads) as spare:
                code.add(*pointer_to(name(spare), address), f"cmp {pointer}, {name(spare)}")
                if secret or node is None:
                    code.add(f"mov {name(spare, 4)}, 0", f"cmove {name(spare)}, {code.slot(area.PREDICATE)}")
                    code.add(
                        f"test {name(spare)}, {name(spare)}"
                        if node is None
                        else f"mov {code.slot(edge)}, {name(spare)}"
                    )
            if node is None:
                code.add(f"jne {labels[to]}", role="barrier")
            elif not secret:
                code.add(f"je {labels[to]}", role="original")
            elif node == following:
                edges[node] = edge
            else:
                (self.handover.offer if node in moment.waiting else self.handover.leave)(node, edge, busy)
        if secret:
            self._arrive(moment, edges, tuple(node for node in targets.values() if node != following))
        elif moment.waiting:
            self._arrive(moment, {})
        else:
            code.add("ud2")
        for to, label in labels.items():
            if to not in targets:
                code.add(f"{label}:")
                self._abort(to)
            elif not secret:
                code.add(f"{label}:")
                self._follow(moment, targets[to])


def _drop_idle_jumps(code: Code) -> None:
    for stretch, following in zip(code.stretches, code.stretches[1:], strict=False):
        last, first = stretch[-1], following[0]
        if isinstance(last, Text) and isinstance(first, Text) and last.lines[-1] == f"jmp {first.lines[0][:-1]}":
            stretch[-1] = last._replace(lines=last.lines[:-1])
        elif isinstance(last, Text) and isinstance(first, Text) and len(stretch) > 1 and len(last.lines) == 1:
            stretch[-2:] = _inverted(stretch[-2], last, first.lines[0][:-1])


def _inverted(branch: Step, jump: Text, following: str) -> list[Step]:
    """A public branch over a jump becomes one branch."""
    if not isinstance(branch, Text) or branch.role != "original" or not jump.lines[0].startswith("jmp "):
        return [branch, jump]
    for code, condition in enumerate(CONDITIONS):
        if branch.lines[-1:] == [f"j{condition} {following}"]:
            return [branch._replace(lines=[*branch.lines[:-1], f"j{CONDITIONS[code ^ 1]} {jump.lines[0][4:]}"])]
    return [branch, jump]
