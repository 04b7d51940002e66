"""Lay out the adaptive clones of a tree as one copy, and the copy of each root, which leads there.

A root keeps the call's state in a frame of its own, and r15 points there throughout. So all the clones and their
routines unwind as that one frame.
"""

from collections.abc import Iterator, Sequence

from vectbin.cfg.convention import is_system_v
from vectbin.cfg.recover import Program
from vectbin.codegen.inst import inst, symbol
from vectbin.codegen.regalloc import Piece
from vectbin.codegen.relocate import jump
from vectbin.elf.headers import PAGE, align
from vectbin.elf.image import Image
from vectbin.elf.unwind.row import ENTRY_STATE, RegisterRule, UnwindState
from vectbin.emit.assembler import stub_source
from vectbin.emit.copy import Copy, entry_label
from vectbin.emit.entry_checks import FALLBACK, check_entry
from vectbin.ir import clone_ids, registers
from vectbin.ir.registers import CALLEE_SAVED, R15, RAX, RDX, general_name
from vectbin.passes.adaptive.cache import home
from vectbin.passes.adaptive.function import FunctionWriter, clone_label
from vectbin.passes.adaptive.liveness import PROGRAM_STATE, Liveness
from vectbin.passes.adaptive.tree import Tree

SCHEDULE_BYTES = 32 << 20
_CLONES = 0x7FFF
"""The number of their copy, among those of the first root."""
_STATE_BYTES, _RECORD_BYTES = 3264, 128
_FRAME = _STATE_BYTES + 8 * len(CALLEE_SAVED) + 8
_ROUTINES = ("state", "nodes", "anchors", "escapes", "accesses", "blocks", "division")
_RESULTS = registers.bits((RAX, RDX, *CALLEE_SAVED)) | registers.vector_bits(0, 2) | registers.vector_bits(1, 2)

_DWARF_NUMBERS = (3, 6, 12, 13, 14, 15)
_SAVES = tuple(RegisterRule(x, "offset", _STATE_BYTES + 8 * n - _FRAME - 8) for n, x in enumerate(_DWARF_NUMBERS))
_LOWERED = ENTRY_STATE.lowered(_FRAME)
_INSIDE = UnwindState(R15, _FRAME + 8, rules=(*_SAVES, *ENTRY_STATE.rules))


def root_copy(tree: Tree, root: int) -> Copy:
    """The original runs if another module has replaced a function of the tree, or if the stack is not aligned.

    The way into the clones is a barrier. The second scan thus sees the original, all of whose sites remain.
    """
    copy = Copy.start(root)
    copy.add(root, "added", Piece([inst("endbr64")]))
    check_entry(copy, tree.slots(root), ())
    copy.add(root, "added", Piece([inst("test", symbol("spl"), 8)]))
    copy.add(root, "barrier", Piece([jump(_way_in(root), "jnz")]))
    copy.add(root, "added", Piece([jump(_unchanged(root))]))
    copy.lines.append(f"{copy.end_label}:")
    return copy


class Clones:
    def __init__(self, program: Program, tree: Tree, roots: Sequence[int]) -> None:
        self._image, self._tree, self._roots = program.image, tree, roots
        # Only the ABI says which registers a caller can do without.
        by_abi = (x for x in roots if x in program.exports and not program.xrefs.has_caller(x))
        self._results = dict.fromkeys(roots, PROGRAM_STATE) | {
            x: _RESULTS for x in by_abi if is_system_v(self._image, x)
        }
        liveness, originals = Liveness(tree, self._results), {root: _unchanged(root) for root in roots}
        self._functions = [FunctionWriter(tree, liveness, at, originals) for at in tree.below(roots)]

    def copy(self, has_avx2: bool) -> Copy:
        first = self._roots[0]
        copy = Copy.start(clone_ids.key(first, _CLONES))
        copy.needs_target, copy.schedule = has_avx2, SCHEDULE_BYTES

        def add(root: int, state: UnwindState, *lines: str) -> None:
            copy.add(root, "added", Piece([], tags=frozenset({"adaptive"})), state=state)
            copy.lines += lines

        add(first, _INSIDE, *self._constants(has_avx2), stub_source(*(f"adaptive/{name}.s" for name in _ROUTINES)))
        copy.lines += (line for function in self._functions for line in function.lines)
        for number, root in enumerate(self._roots):
            saves = [(f"qword ptr [rsp + {_STATE_BYTES + 8 * n}]", general_name(x)) for n, x in enumerate(CALLEE_SAVED)]
            add(root, ENTRY_STATE, f"{_way_in(root)}:", f"lea rsp, [rsp - {_FRAME}]")
            add(root, _LOWERED, *(f"mov {place}, {register}" for place, register in saves), "mov r15, rsp")
            add(root, _INSIDE, *self._call(root, number, saves[-1][0]), f"mov r15, {saves[-1][0]}")
            add(root, _LOWERED, f"lea rsp, [rsp + {_FRAME}]")
            add(root, ENTRY_STATE, "ret")
        copy.lines.append(f"{copy.end_label}:")
        return copy

    def _constants(self, has_avx2: bool) -> Iterator[str]:
        """The schedule starts with the count of its used bytes, a record for each root, and the empty node."""
        first, *_, last = _runs(self._image) * 2
        empty = _RECORD_BYTES * (1 + len(self._roots))
        values = {
            "STATE_BYTES": _STATE_BYTES,
            "HAS_AVX2": int(has_avx2),
            "FIRST_RUN": first.start,
            "FIRST_RUN_BYTES": len(first),
            "LAST_RUN": last.start,
            "LAST_RUN_BYTES": len(last),
            "empty_node": f"schedule + {empty}",
            "first_node": f"schedule + {empty + max(function.largest_node for function in self._functions)}",
            "schedule_end": f"schedule + {SCHEDULE_BYTES}",
        }
        return (f".set {name}, {value}" for name, value in values.items())

    def _call(self, root: int, number: int, saved_r15: str) -> Iterator[str]:
        arguments = self._tree.arguments[root]
        yield from ("call adaptive_from_program", f"mov rax, {saved_r15}", f"mov {home(R15)}, rax")
        yield from (f"lea rdi, [rip + schedule + {_RECORD_BYTES * (1 + number)}]", f"lea rsi, [r15 + {_FRAME + 8}]")
        yield from (f"mov edx, {arguments}", "call adaptive_begin", f"sub rsp, {align(arguments, 16)}")
        for at in range(0, arguments, 8):
            yield from (f"mov rax, [rsi + {at}]", f"mov [rsp + {at}], rax")
        yield f"call {clone_label(root)}"
        for at in range(0, arguments, 8):  # it may have wiped them
            yield from (f"mov rax, [rsp + {at}]", f"mov [r15 + {_FRAME + 8 + at}], rax")
        yield from ("wipe_frames r15", "call adaptive_to_program")
        unused = PROGRAM_STATE & ~self._results[root]
        yield from (f"mov {general_name(x, 32)}, 0" for x in registers.GENERAL if unused >> x & 1)
        yield from (f"pxor xmm{n}, xmm{n}" for n in range(16) if unused & registers.vector_bits(n))
        yield "call adaptive_wipe"


def _way_in(root: int) -> str:
    return f"adaptive_root_{root:x}"


def _unchanged(root: int) -> str:
    return entry_label(clone_ids.key(root, FALLBACK))


def _runs(image: Image) -> list[range]:
    """The file's segments, joined where no page lies between them."""
    runs: list[range] = []
    for start, end in sorted((segment.start, segment.end) for segment in image.own.segments):
        is_joined = bool(runs) and start // PAGE * PAGE <= align(runs[-1].stop)
        runs.append(range(runs.pop().start if is_joined else start, end))
    return [run[: 1 << 30] for run in runs]
