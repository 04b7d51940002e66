"""Write the adaptive clone of one function."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from vectbin.codegen.inst import RAX as RAX_OPERAND
from vectbin.codegen.inst import old_address
from vectbin.codegen.relocate import condition_of, pointer_to
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import RAX, RCX, RDI, RDX, RSI
from vectbin.ir.registers import general_name as name
from vectbin.passes.adaptive.cache import Cache, home
from vectbin.passes.adaptive.graph import TARGET, Call, Graph, Instruction, Part, Step
from vectbin.passes.adaptive.imports import Import
from vectbin.passes.adaptive.liveness import Liveness, reads_of
from vectbin.passes.adaptive.order import Item, Loop, Order, Turn
from vectbin.passes.adaptive.steps import Place, Steps, place_of
from vectbin.passes.adaptive.sure_stores import early_touches
from vectbin.passes.adaptive.tree import Tree


def clone_label(function: int) -> str:
    return f"adaptive_{function:x}"


@dataclass
class _Node:
    """Lays one out. It starts with two links."""

    size: int = 16
    _flags: range = range(0)

    def slot(self) -> int:
        self.size += 16
        return self.size - 16

    def flag(self) -> int:
        flags = self._flags or range(self.slot(), self.size)
        self._flags = flags[1:]
        return flags[0]


def runs_only_for_real(tree: Tree, graph: Graph, call: Call) -> bool:
    """Then a branch around it shows whether it is a decoy."""
    if not tree.is_cloned(call):
        return not (call.model and call.model.block)
    return bool(tree.passed_by(call)) and not graph.heights.is_free_below(call.stack_pointer)


class FunctionWriter:
    def __init__(self, tree: Tree, liveness: Liveness, address: int, originals: Mapping[int, str]) -> None:
        """`originals` has the labels of the functions whose own entries lead to adaptive code."""
        self._tree, self._liveness, self._graph = tree, liveness, tree.graphs[address]
        self._frame, self._numbers = self._graph.heights.frame, count()
        self._order = Order(self._graph, self._has_calls)
        self._touches = early_touches(self._graph, self._order)
        self._cold: list[str] = []
        self.largest_node = 0
        node = _Node()
        body = self._items(self._order.items, node)
        self.largest_node = max(self.largest_node, node.size)
        original = originals.get(address, old_address(address))
        entering = f"{node.size}, {self._frame}, {original}, {self._label()}, {self._label()}"
        self.lines = [".p2align 4", f"{clone_label(address)}:", f"enter_function {entering}", *body]
        self.lines += [f"leave_function {self._frame}", f"enter_cold_function {entering}", *self._cold]

    def _has_calls(self, part: Part) -> bool:
        return any(map(self._tree.is_cloned, part.steps))

    def _label(self) -> str:
        return f".La{self._graph.address:x}_{next(self._numbers)}"

    def _items(self, items: tuple[Item, ...], node: _Node) -> list[str]:
        order, lines = self._order, list[str]()
        starts = [self._label() for _ in range(len(items) + 1)]
        for position, item in enumerate(items):
            cold, warm, end = self._label(), self._label(), order.dependents(items, position)
            skipping = f"{order.stop(item)}, {starts[position + 1]}, {order.stop(items[end - 1])}, {starts[end]}"
            lines.append(f"{starts[position]}:")
            if isinstance(item, Loop) and not item.is_counted:
                slot, inner = node.slot(), _Node()
                body = self._items(item.items, inner)
                lines += [f"mov rax, [r14 + {slot}]", "test rax, rax", f"jz {cold}", f"{warm}:", "add r14, rax", *body]
                lines.append(f"next_iteration {item.bit}, {inner.size}, {warm}")
                warming = f"add_first_iteration {slot}, {inner.size}, {warm}"
                self.largest_node = max(self.largest_node, inner.size)
            else:
                flag = node.flag()
                lines += [f"cmp byte ptr [r14 + {flag}], 0", f"je {cold}", f"{warm}:"]
                lines += self._body(item, node)
                warming = f"warm_up {flag}, {warm}"
            self._cold += [f"{cold}:", f"unless_wanted {skipping}", warming]
        return [*lines, f"{starts[-1]}:"]

    def _body(self, item: Item, node: _Node) -> list[str]:
        if isinstance(item, int):
            return self._part(item, node)
        return self._counted(item, node) if isinstance(item, Loop) else self._turn(item, node)

    def _counted(self, loop: Loop, node: _Node) -> list[str]:
        top, has_turns = self._label(), isinstance(loop.items[-1], Turn)
        lines = ["mov dword ptr [r15 + ROUNDS], 0", "mov dword ptr [r15 + TURN], 0" * has_turns, f"{top}:"]
        lines += [*self._items(loop.items, node), "next_turn" * has_turns]
        return [*lines, f"next_round {loop.bit}, {node.slot()}, {top}"]

    def _turn(self, turn: Turn, node: _Node) -> list[str]:
        order, parts, past = self._order, self._graph.parts, self._label()
        [call] = parts[turn.items[0]].steps
        assert isinstance(call, Call)
        lines = [f"begin_turn {turn.number}, {order.stop(turn)}, {turn.bit}, {past}", *self._call(call, node)]
        lines.append(f"end_turn {turn.number}")
        for key in turn.items:
            request = order.request(key, parts[key].exits[0])
            lines += [f"cmp ecx, {order.numbers[key]}", f"mov eax, {request}", "cmove r13d, eax"]
        return [*lines, f"{past}:"]

    def _uses(self, step: Step | None) -> tuple[int, bool]:
        if not isinstance(step, Instruction):
            return 0, False
        return reads_of(step) | step.operation.access.writes, place_of(step, self._frame) is Place.LEARNED

    def _part(self, key: int, node: _Node) -> list[str]:
        part, number = self._graph.parts[key], self._order.numbers[key]
        lines, live = [f"sub r13d, {number}"], self._liveness.along(self._graph.address, part)
        cache = Cache(lines, [self._uses(step) for step in (*part.steps, part.choice)])
        steps = Steps(cache, self._frame, node.slot)
        for base, offset in self._touches.get(key, ()):
            cache.begin(0, live[0], live[0])
            steps.touch(base, offset)
        for position, step in enumerate(part.steps):
            cache.begin(position, live[position], live[position + 1])
            if isinstance(step, Call):
                cache.flush(live[position])
                cache.free_flags()
                if step.model and step.model.block:
                    self._block(step, step.model, cache, steps, live[position + 1])
                else:
                    lines += self._call(step, node)
            else:
                steps.write(step, live[position + 1])
        cache.begin(len(part.steps), live[-2], live[-1])
        if not part.exits:
            cache.flush(0)
            return [*lines, "test r13d, r13d", "jnz 1f", "ud2", "1:", f"add r13d, {number}"]
        wanted = self._choose(part, [self._order.request(key, to) for to in part.exits], cache, steps, live[-1])
        cache.flush(live[-1])
        cache.test_predicate()
        return [*lines, f"lea r13d, [r13 + {number}]", f"cmovz r13d, {wanted}"]

    def _choose(self, part: Part, requests: list[int], cache: Cache, steps: Steps, live: int) -> str:
        """Returns a register with the part that the real path wants next."""
        put, choice = cache.put, part.choice
        if choice is None or choice.operation.flow is Flow.BRANCH:
            put(f"mov {(wanted := name(cache.spare(), 32))}, {requests[-1]}")
            if choice:
                put(f"mov {(taken := name(cache.spare(), 32))}, {requests[0]}")
                cache.need_flags()
                put(f"cmov{condition_of(choice.operation)} {wanted}, {taken}")
            return wanted
        value = steps.value(choice)
        put(f"mov {name(target := cache.host(TARGET, is_read=False))}, {name(value)}")
        cache.wrote(1 << TARGET, live)
        cache.flush(live)
        cache.free_flags()
        put(f"mov rdx, {name(target)}\nmov ecx, {requests[-1]}")
        for case, request in zip(part.cases, requests, strict=False):
            for inst in pointer_to(RAX_OPERAND, case):
                put(inst.text())
            put(f"cmp rax, rdx\nmov eax, {request}\ncmove ecx, eax")
        return "ecx"

    def _call(self, call: Call, node: _Node) -> list[str]:
        # A callee finds its stack arguments only if it is called from where the original was.
        is_exact, height = bool(self._tree.passed_by(call)), self._frame + call.stack_pointer
        rise = height if is_exact else -(height % 16)
        if call.function and self._tree.is_cloned(call):
            lines = [f"lea r10, [r14 + {node.slot()}]", _call_from(rise, clone_label(call.function))]
        else:
            lines = _native_call(call, rise)
        if is_exact and call.stack_pointer > 0:
            lines = [f"hold_return {self._frame}", *lines, f"release_return {self._frame}"]
        if runs_only_for_real(self._tree, self._graph, call):
            lines = ["test r13d, r13d", "jnz 1f", *lines, "1:"]
        return lines

    def _block(self, call: Call, model: Import, cache: Cache, steps: Steps, live_after: int) -> None:
        cache.put(f"mov rdi, {home(RDI)}\nmov rsi, {home(RSI)}\nmov rdx, {home(RDX)}")
        if model.is_checked:
            fails = self._label()
            cache.put(f"cmp {home(RCX)}, rdx\nsbb eax, eax\ncmp r13d, 1\nsbb ecx, ecx\ntest eax, ecx\njnz {fails}")
            self._cold += [f"{fails}:", *_native_call(call, 0), "ud2"]
        if model.block == "fill":
            steps.repeat_pattern(1)
        steps.routine(str(model.block))
        cache.put(f"mov {name(cache.host(RAX, is_read=False))}, {home(RDI)}")
        cache.wrote(1 << RAX, live_after)


def _call_from(rise: int, callee: str) -> str:
    return f"lea rsp, [rsp + {rise}]\ncall {callee}\nlea rsp, [rsp + {-rise}]" if rise else f"call {callee}"


def _native_call(call: Call, rise: int) -> list[str]:
    """Of code that is no clone, on the real path."""
    model = call.model
    lines = [_call_from(rise, call.way), "call adaptive_from_program"]
    if model is None:
        return ["call adaptive_to_stranger", *lines, "call adaptive_give_up"]
    lines.insert(0, "call adaptive_to_program")
    if model.size:
        product = ["mov eax, 1", *(f"imul rax, {home(factor)}" for factor in model.size), "mov [r15 + REQUEST], rax"]
        lines = [*product, *lines, "call adaptive_note_allocation"]
    lines += ["call adaptive_note_thread_data"] * model.is_thread_local
    return ["call adaptive_note_release"] * model.frees + lines
