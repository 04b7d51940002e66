"""Write a region: its way in, each block at each state, and its way out."""

from collections.abc import Iterable, Mapping

from iced_x86 import RflagsBits

from vectbin.analysis.domain.roots import FRAME, GLOBALS
from vectbin.codegen.decode import operand_of
from vectbin.codegen.inst import RSP, Operand, in_file, inst, old_address, symbol
from vectbin.codegen.linearized import KeepFramePointer, LinearizedRegion, Lowered, Resume, Stubs
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.relocate import condition_of, pointer_to
from vectbin.codegen.stub import MAX_STACK, Stub
from vectbin.elf.headers import PAGE
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending
from vectbin.ir.instruction import Flow
from vectbin.passes.linearize import area, pages
from vectbin.passes.linearize.area import Area
from vectbin.passes.linearize.builder import RegionBuilder
from vectbin.passes.linearize.decoys import Decoy, Decoys
from vectbin.passes.linearize.edges import Edges
from vectbin.passes.linearize.instructions import Instructions
from vectbin.passes.linearize.plan import RegionPlan
from vectbin.passes.linearize.region import OTHERWISE
from vectbin.passes.linearize.schedule import ScheduleState, block_of
from vectbin.passes.linearize.shadows import Shadows
from vectbin.passes.linearize.wipe import wipe
from vectbin.passes.unit import Unit

_ODD_FLAGS = RflagsBits.AF | RflagsBits.PF


class Flows:
    def __init__(
        self, unit: Unit, plan: RegionPlan, decoys: Decoys, chosen: Mapping[int, Decoy], shadows: Shadows
    ) -> None:
        """Raises Refusal, as does `write`."""
        rewritten, schedule = unit.rewritten, plan.schedule
        self.schedule, self.region, self.decoys, self.slots = schedule, plan.region, decoys, decoys.slots
        bounds = plan.bounds_with(rewritten.trip_counts)
        self.live, self.bounds = rewritten.live, {head: bound for head, bound in bounds.items() if bound.enforced}
        spans = (decoy.span for decoy in chosen.values() if decoy.span)
        self.space = Area(schedule, self.slots, unit, self.bounds, decoys.anchors, shadows, spans)
        prefix = f".Lregion_{rewritten.key:x}_{self.region.entry:x}"
        reads_parity = any(op.instruction.rflags_read & _ODD_FLAGS for op in rewritten.function.operations())
        self.code = RegionBuilder(prefix, reads_parity)
        self.instructions = Instructions(self.code, unit, self.space, decoys, chosen)
        self.edges = Edges(self.code, schedule, self.space, self.bounds, self.instructions.count_trips)
        self.lowered = self.slots.start - self.space.bottom
        self._rewritten, self._chosen = rewritten, chosen
        stubs = max(rewritten.instead.get(operation.address, Stub()).stack for operation in self.region.operations())
        calls = (block.operations[-1].address for block in self.region.clone_calls())
        self._below = max([stubs, *(rewritten.clones[at].stack - self.instructions.rise(at) for at in calls)])
        extra = decoys.anchors.frame.shallowest() - self.space.bottom + self._below
        if extra > MAX_STACK and not self.region.is_clone:  # a clone's stack counts where it is called
            raise Refusal(Reason.DEEP_PATHS, size=extra)

    def write(self) -> LinearizedRegion:
        self._enter()
        for state in self.schedule.states:
            self.code.stretches.append([])
            self.code.origin = block_of(state.node)
            self.code.place(self.edges.labels[state])
            if state.node == self.region.landing:
                self._leave()
            elif state.node < 0:
                self.edges.go_round(state)
            else:
                self._block(self.region.blocks[state.node], state)
        self.code.drop_idle_jumps()
        variables = [self.edges.variable(head) for head, bound in self.bounds.items() if bound.kind == "learned"]
        stretches = [*self.code.stretches, self.code.rare]
        depth = -self.slots.start if self.slots.root == FRAME else None
        return LinearizedRegion(stretches, depth, variables, stack=self.lowered + self._below)

    def _enter(self) -> None:
        code, entry = self.code, self.region.entry
        code.origin = entry
        for done in range(0, self.lowered, PAGE):
            # A page at a time, so that a guard page is not skipped.
            step = min(self.lowered - done, PAGE)
            code.put("lea", RSP, RSP + -step)
            code.step(Lowered(done + step))
            code.put("mov", code.predicate, -1)
        if any(operation.access.writes >> registers.RBP & 1 for operation in self.region.operations()):
            code.step(KeepFramePointer(entry, self.space.callers_frame))
        for number, (pointer, _) in enumerate(self.decoys.anchors.taken.values(), 1):
            with code.borrow(self.live[entry], pointer.locations if pointer.is_register else 0) as spare:
                code.put("mov", spare, pointer.lowered(self.lowered))
                code.put("mov", RSP + (self.space.size - 8 * number), spare)
        for span, home in self.space.spans.items():
            if span.initial and span.initial.base:
                with code.borrow(self.live[entry], span.initial.base.locations) as spare:
                    pages.copy(code, home, span.initial.lowered(self.lowered), spare)
            else:
                pages.clear(code, home)
        for field in self.space.shadows.fetched:
            with code.borrow(self.live[entry]) as spare:
                source = in_file(field.start)
                if field.root != GLOBALS and (kept := self.decoys.anchors.find(field.root)):
                    code.put("mov", spare, RSP + (kept[0] - self.space.bottom))
                    source = spare + (field.start - kept[1])
                code.fetch(spare, source.at(8 * field.size))
                code.put("mov", code.slot(self.space.homes[field]), spare)
        self._around(0)
        self.edges.go(None, ScheduleState(entry, frozenset()))

    def _around(self, end: int) -> None:
        if stubs := self._rewritten.around.get(self.region.entry):
            self.code.step(Stubs(self.code.origin, [stubs[end]]))

    def _leave(self) -> None:
        code, landing = self.code, self.region.ends[self.region.landing]
        self._around(1)
        wipe(code, self._rewritten, self.schedule, self.space, self.slots, self._chosen)
        code.put("lea", RSP, RSP + self.instructions.shift(landing.address))
        following = landing.successors[0] if landing.successors else None
        direct = following is not None and self.decoys.facts.function.blocks[following].operations
        code.step(Resume(landing.address, following if following and direct else landing.address))

    def _block(self, block: Block, state: ScheduleState) -> None:
        targets, last = self.schedule.successors(block.address), block.operations[-1]
        after = [
            *(self.live[op.address] for op in block.operations[1:]),
            self.edges.busy(frozenset(), *block.successors),
        ]
        raising = [operation for operation in block.operations if operation.semantics.raises and state.waiting]
        for operation, live in zip(block.operations, after, strict=True):
            if operation in raising[:1]:
                self._float_state("mask_float_traps")
            self.instructions.write(operation, live, state.waiting)
            if operation in raising[-1:]:
                self._float_state("restore_float_state")
        if block.ending is Ending.INDIRECT_JUMP:
            self._dispatch(block, state, targets)
        elif last.flow is not Flow.BRANCH or len(set(block.successors)) == 1:
            self.edges.follow(state, targets[block.successors[0]])
        elif not last.instruction.is_jcc_short_or_near:
            raise Refusal(Reason.DECOY_INSTRUCTION, at=last.address)
        else:
            taken, other = condition_of(last), condition_of(last, negated=True)
            ways = dict(zip(block.successors, (taken, other), strict=True))
            if len(targets) == 1:
                self._unless_aborting(state, ways, targets)
            elif block.address in self.schedule.secret:
                self.edges.split(state, {targets[to]: condition for to, condition in ways.items()})
            else:
                self.edges.choose(state, taken, *(targets[to] for to in block.successors))

    def _float_state(self, macro: str) -> None:
        code = self.code
        code.macro(macro, code.address(area.FLOAT_STATE), RSP + area.PREDICATE, code.address(area.VECTORS, 32))

    def _unless_aborting(self, state: ScheduleState, ways: Mapping[int, str], targets: Mapping[int, int]) -> None:
        code, (node,) = self.code, targets.values()
        end, condition = next((to, condition) for to, condition in ways.items() if to not in targets)
        aborts, live = code.label(), self.space.live(node)
        with code.keeping_flags(live, self.edges.busy(state.waiting, node)):
            with code.borrow(registers.EVERYTHING) as spare:
                code.predicate_if(condition, spare)
                code.put("test", spare, spare)
            code.jump("ne", aborts, "barrier")
        self.edges.follow(state, node)
        code.place(aborts)
        self._abort(end)

    def _abort(self, end: int) -> None:
        if (old := self.region.aborts[end]) is None:
            self.code.put("ud2")
        else:
            self.code.put("lea", RSP, RSP + self.instructions.shift(end))
            self.code.put("jmp", symbol(old_address(old)))

    def _dispatch(self, block: Block, state: ScheduleState, targets: Mapping[int, int]) -> None:
        """Compare the pointer with each proven target."""
        code, jump = self.code, block.operations[-1]
        if self.edges.busy(frozenset(), *targets) & registers.FLAGS:
            raise Refusal(Reason.FLAGS_ACROSS_JUMP)
        busy = self.edges.busy(state.waiting, *targets.values()) | jump.access.reads
        pointer = operand_of(jump.instruction, 0).lowered(self.instructions.shift(jump.address))
        secret = block.address in self.schedule.secret
        following = self.schedule.after(state.waiting, targets.values()).node
        known = dict(self.region.targets[block.address])
        labels, edges = {to: code.label() for to in known.values()}, {}
        if (otherwise := known.pop(OTHERWISE, None)) is not None:
            self._unless_among(pointer, known, busy, labels[otherwise])
        ways = sorted(known.items(), key=lambda way: targets.get(way[1]) == following)
        for address, to in ways:
            node = targets.get(to)
            edge = (
                area.EDGES[0]
                if node is None or not secret
                else self.edges.edge_slot(state, node, following, area.EDGES[0])
            )
            with code.borrow(busy, jump.access.reads) as spare:
                code.add(*pointer_to(spare, address))
                code.put("cmp", pointer, spare)
                if secret or node is None:
                    code.predicate_if("e", spare)
                    code.add(inst("test", spare, spare) if node is None else inst("mov", code.slot(edge), spare))
            if node is None:
                code.jump("ne", labels[to], "barrier")
            elif not secret:
                code.jump("e", labels[to], "original")
            elif node == following:
                edges[node] = edge
            else:
                (self.edges.phis.offer if node in state.waiting else self.edges.phis.leave)(node, edge, busy)
        if secret:
            self.edges.arrive(state, edges, tuple(node for node in targets.values() if node != following))
        elif state.waiting:
            self.edges.arrive(state, {})
        else:
            code.put("ud2")
        for to, label in labels.items():
            if to not in targets:
                code.place(label)
                self._abort(to)
            elif not secret:
                code.place(label)
                self.edges.follow(state, targets[to])

    def _unless_among(self, pointer: Operand, addresses: Iterable[int], busy: int, outside: Operand) -> None:
        """Go to `outside` on the real path if the pointer is none of the addresses."""
        code = self.code
        with code.borrow(busy, pointer.locations) as missed, code.borrow(busy, pointer.locations) as spare:
            code.put("mov", missed, code.predicate)
            for address in addresses:
                code.add(*pointer_to(spare, address))
                code.put("sub", spare, pointer)
                code.put("cmove", missed, spare)
            code.put("test", missed, missed)
        code.jump("ne", outside, "barrier")
