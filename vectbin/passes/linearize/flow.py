"""Write a region: its way in, each block at each moment, and its way out."""

from collections.abc import Mapping

from iced_x86 import OpKind, RflagsBits

from vectbin.analysis.domain.roots import FRAME
from vectbin.codegen import locations
from vectbin.codegen.linearized import KeepFramePointer, LinearizedRegion, Lowered, Resume
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.relocate import CONDITIONS
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import MAX_STACK, Assignment, old_address, pointer_to
from vectbin.elf.headers import PAGE
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow
from vectbin.passes.linearize import area
from vectbin.passes.linearize.area import Area
from vectbin.passes.linearize.code import Code, drop_idle_jumps, name
from vectbin.passes.linearize.decoys import Decoy, Decoys
from vectbin.passes.linearize.edges import Edges
from vectbin.passes.linearize.instructions import Instructions
from vectbin.passes.linearize.loops import Limit
from vectbin.passes.linearize.schedule import Schedule, ScheduleState, block_of
from vectbin.passes.linearize.wipe import wipe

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
        prefix = f".Lregion_{rewritten.function.address:x}_{self.region.entry:x}"
        reads_parity = any(op.instruction.rflags_read & _ODD_FLAGS for op in rewritten.function.operations())
        self.code = Code(prefix, reads_parity)
        self.edges = Edges(self.code, schedule, self.space, self.limits)
        self.instructions = Instructions(self.code, rewritten, self.space, decoys, chosen)
        self.lowered = self.slots.start - self.space.bottom
        self._rewritten, self._chosen = rewritten, chosen
        operations = (operation for block in self.region.blocks.values() for operation in block.operations)
        stubs = max(
            (rewritten.instead[x.address].stack for x in operations if x.address in rewritten.instead), default=0
        )
        if (extra := decoys.anchors.frame.shallowest() - self.space.bottom + stubs) > MAX_STACK:
            raise Refusal(Reason.DEEP_PATHS, size=extra)

    def write(self) -> LinearizedRegion:
        self._enter()
        for moment in self.schedule.moments:
            self.code.stretches.append([])
            self.code.origin = block_of(moment.node)
            self.code.add(f"{self.edges.labels[moment]}:")
            if moment.node == self.region.landing:
                self._leave()
            elif moment.node < 0:
                self.edges.go_round(moment)
            else:
                self._block(self.region.blocks[moment.node], moment)
        drop_idle_jumps(self.code)
        variables = [self.edges.variable(head) for head, limit in self.limits.items() if limit.kind == "learned"]
        stretches = [*self.code.stretches, self.code.rare]
        return LinearizedRegion(stretches, -self.slots.start if self.slots.root == FRAME else None, variables)

    def _enter(self) -> None:
        code, entry = self.code, self.region.entry
        code.origin = entry
        for done in range(0, self.lowered, PAGE):
            # A page at a time, so that a guard page is not skipped.
            step = min(self.lowered - done, PAGE)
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
        self.edges.go(None, ScheduleState(entry, frozenset()))

    def _leave(self) -> None:
        code, landing = self.code, self.region.ends[self.region.landing]
        wipe(code, self._rewritten, self.schedule, self.space, self.slots, self._chosen)
        code.add(f"lea rsp, [rsp+{self.instructions.shift(landing.address)}]")
        following = landing.successors[0] if landing.successors else None
        direct = following is not None and self.decoys.facts.function.blocks[following].operations
        code.step(Resume(landing.address, following if following and direct else landing.address))

    def _block(self, block: Block, moment: ScheduleState) -> None:
        targets, last = self.schedule.successors(block.address), block.operations[-1]
        after = [
            *(self.live[op.address] for op in block.operations[1:]),
            self.edges.busy(frozenset(), *block.successors),
        ]
        raising = [operation for operation in block.operations if operation.semantics.raises and moment.waiting]
        for operation, live in zip(block.operations, after, strict=True):
            if operation in raising[:1]:
                self._float_state("mask_float_traps")
            self.instructions.write(operation, live, moment.waiting)
            if operation in raising[-1:]:
                self._float_state("restore_float_state")
        if block.ending is Ending.INDIRECT_JUMP:
            self._dispatch(block, moment, targets)
        elif last.flow is not Flow.BRANCH or len(set(block.successors)) == 1:
            self.edges.follow(moment, targets[block.successors[0]])
        elif not last.instruction.is_jcc_short_or_near:
            raise Refusal(Reason.DECOY_INSTRUCTION, at=last.address)
        else:
            taken, other = (CONDITIONS[last.instruction.condition_code - 1 ^ flip] for flip in (0, 1))
            ways = dict(zip(block.successors, (taken, other), strict=True))
            if len(targets) == 1:
                self._unless_aborting(moment, ways, targets)
            elif block.address in self.schedule.secret:
                self.edges.split(moment, {targets[to]: condition for to, condition in ways.items()})
            else:
                self.edges.choose(moment, taken, *(targets[to] for to in block.successors))

    def _float_state(self, macro: str) -> None:
        self.code.slot(area.FLOAT_STATE)
        self.code.slot(area.VECTORS, 32)
        self.code.add(f"{macro} rsp+{area.FLOAT_STATE}, rsp+{area.PREDICATE}, rsp+{area.VECTORS}")

    def _unless_aborting(self, moment: ScheduleState, ways: Mapping[int, str], targets: Mapping[int, int]) -> None:
        code, (node,) = self.code, targets.values()
        end, condition = next((to, condition) for to, condition in ways.items() if to not in targets)
        aborts, live = code.label(), self.space.live(node)
        with code.keeping_flags(live, self.edges.busy(moment.waiting, node)):
            with code.borrow(registers.EVERYTHING) as spare:
                code.add(f"mov {name(spare, 4)}, 0", f"cmov{condition} {name(spare)}, {code.slot(area.PREDICATE)}")
                code.add(f"test {name(spare)}, {name(spare)}")
            code.add(f"jne {aborts}", role="barrier")
        self.edges.follow(moment, node)
        code.add(f"{aborts}:")
        self._abort(end)

    def _abort(self, end: int) -> None:
        old = self.region.aborts[end]
        lines = (
            ["ud2"] if old is None else [f"lea rsp, [rsp+{self.instructions.shift(end)}]", f"jmp {old_address(old)}"]
        )
        self.code.add(*lines)

    def _dispatch(self, block: Block, moment: ScheduleState, targets: Mapping[int, int]) -> None:
        """Compare the pointer with each proven target."""
        code, jump = self.code, block.operations[-1]
        if self.edges.busy(frozenset(), *targets) & registers.FLAGS:
            raise Refusal(Reason.FLAGS_ACROSS_JUMP)
        busy = self.edges.busy(moment.waiting, *targets.values()) | jump.access.reads
        if jump.instruction.op0_kind == OpKind.REGISTER:
            pointer = name(registers.fields(jump.instruction.op0_register)[0].location)
        else:
            pointer = locations.memory_operand(jump, Assignment({}, self.instructions.shift(jump.address), ""), 8)
        secret = block.address in self.schedule.secret
        following = self.schedule.after(moment.waiting, targets.values()).node
        ways = sorted(self.region.targets[block.address].items(), key=lambda way: targets.get(way[1]) == following)
        labels, edges = {to: code.label() for _, to in ways}, {}
        for address, to in ways:
            node = targets.get(to)
            edge = (
                area.EDGES[0]
                if node is None or not secret
                else self.edges.edge_slot(moment, node, following, area.EDGES[0])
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
                (self.edges.handover.offer if node in moment.waiting else self.edges.handover.leave)(node, edge, busy)
        if secret:
            self.edges.arrive(moment, edges, tuple(node for node in targets.values() if node != following))
        elif moment.waiting:
            self.edges.arrive(moment, {})
        else:
            code.add("ud2")
        for to, label in labels.items():
            if to not in targets:
                code.add(f"{label}:")
                self._abort(to)
            elif not secret:
                code.add(f"{label}:")
                self.edges.follow(moment, targets[to])
