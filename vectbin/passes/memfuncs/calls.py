"""The pass that replaces calls of `memcpy`, `memmove`, `memset` and `memcmp` with constant-time code in line."""

from collections.abc import Collection
from dataclasses import dataclass

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain.roots import Kind
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.outcomes import Guess, Outcome, Replaced
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Assignment, Render, Stub
from vectbin.codegen.tags import Tag
from vectbin.ir import registers
from vectbin.ir.function import Block, Ending, Function
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import RAX, RCX, RDI, RDX, RSI
from vectbin.options import Options
from vectbin.passes.block_context import BlockContext
from vectbin.passes.memfuncs.code import BlockCode, Job
from vectbin.passes.memfuncs.windows import Window, Windows
from vectbin.results import assumptions

_JOBS = {
    "memcpy": Job("move", RDX),
    "memmove": Job("move", RDX),
    "memset": Job("fill", RDX, value=RSI),
    "__memcpy_chk": Job("move", RDX, limit=RCX),
    "__memmove_chk": Job("move", RDX, limit=RCX),
    "__memset_chk": Job("fill", RDX, value=RSI, limit=RCX),
    **dict.fromkeys(("bzero", "explicit_bzero"), Job("fill", RSI)),
    "__explicit_bzero_chk": Job("fill", RSI, limit=RDX),
    **dict.fromkeys(("memcmp", "bcmp", "__memcmpeq"), Job("compare", RDX)),
}
"""`memcpy` may overlap too: its version from before glibc 2.14 is `memmove`, and on x86-64 the later one acts so."""
_CLOBBERED = registers.CALLER_SAVED & registers.bits(registers.GENERAL)


@dataclass(frozen=True)
class Replacement:
    """A stub for the instruction at `position`."""

    bench: BlockContext
    position: int
    windows: list[Window]
    stub: Stub

    @property
    def guesses(self) -> tuple[Guess, ...]:
        return tuple(guess for window in self.windows for guess in window.guesses)

    def install(self) -> None:
        for window in self.windows:
            if window.base and window.base.captures:
                self.bench.place(self.position, window.base, [])
        self.bench.rewritten.instead[self.bench.operations[self.position].address] = self.stub


def is_stand_in(name: str) -> bool:
    """Whether a call of this import can be replaced, so that it may run on a decoy path."""
    return name in _JOBS


def harden_calls(
    rewritten: Rewritten, extents: Extents, calls: Collection[int], options: Options, pool: Pool
) -> dict[int, Outcome]:
    """A call of anything else has no outcome."""
    outcomes: dict[int, Outcome] = {}
    for address in calls:
        block = rewritten.function.block_of[address]
        is_call = not block.operations or block.operations[-1].address == address
        name = _import_called(block, extents) if is_call else None
        if name is None or not is_stand_in(name):
            continue
        try:
            benches = [
                BlockContext(rewritten, at, extents, options, pool) for at in _callers(rewritten.function, block)
            ]
            replacements = [found for bench in benches if (found := _replace(bench, _JOBS[name]))]
        except Refusal as refusal:
            outcomes[address] = Refusal(Reason.NO_STAND_IN, name=name, cause=refusal)
            continue
        for replacement in replacements:
            replacement.install()
        guesses = (guess for replacement in replacements for guess in replacement.guesses)
        if replacements:
            outcomes[address] = Replaced(
                f"a constant-time {name} in line", ((assumptions.STANDARD_IMPORT, name), *guesses)
            )
    return outcomes


def make_stub(code: BlockCode, render: Render, inputs: int, dead: int, changed: int) -> Stub:
    """The stub reads the locations `inputs` and writes `changed`, beside those that its windows need."""
    bases = [window.base for window in code.windows if window.base]
    for base in bases:
        inputs |= base.reads
    needs = (*code.scratch.values(), *(saved for base in bases for saved in base.saved))
    tags: frozenset[Tag] = frozenset(["limit", "retry"] if code.windows[0].shared else ["limit"])
    return Stub(render, needs, dead & ~inputs, inputs | changed, code.stack, tags)


def _import_called(block: Block, extents: Extents) -> str | None:
    if block.callee is not None:
        return block.callee.name if block.callee.address is None else None
    run = extents.views.strict
    if block.ending is not Ending.CALL or block.address not in run.entering:
        return None
    *_, (call, state) = run.replay(block)
    target = call.semantics.control and run.executor.evaluate(call.semantics.control, state, run.loaded(call, state))
    place = target.place if target else None
    return str(place[0].key) if place and place[0].kind is Kind.IMPORT and not place[1] else None


def _callers(function: Function, block: Block) -> list[Block]:
    """The blocks whose last instruction makes the call. All jumps to one import lead to one empty block."""
    if block.operations:
        return [block]
    sources = [other for other in function.blocks.values() if block.address in other.edges]
    for jump in (source.operations[-1] for source in sources):
        if jump.target != block.address or not (jump.flow is Flow.JUMP or jump.instruction.is_jcc_short_or_near):
            raise Refusal(Reason.ODD_JUMP)
    return sources


def _replace(bench: BlockContext, job: Job) -> Replacement | None:
    """None if the call is best left alone."""
    position = len(bench.operations) - 1
    used = 0
    for operation in bench.rewritten.function.operations():
        used |= operation.access.reads | operation.access.writes
    vectors = [number for number in range(8) if used >> registers.vector_parts(number)[0] & 1]
    # These carry no argument, and the call would have been free to change them.
    idle = (number for number in range(8, 16) if not used & registers.bits(registers.vector_parts(number)))
    finder = Windows(bench, position, job.count, 1, dict(zip((RDI, RSI), idle, strict=False)))
    windows = finder.find((RDI, job.action != "compare"), *[(RSI, False)] * (job.action != "fill"))
    if job.action != "compare" and all(window.direct for window in windows):
        return None
    code = BlockCode(job, windows, finder.length, bench.pool)

    def render(assigned: Assignment) -> list[str]:
        result = f"mov eax, {assigned.name(code.scratch['left'], 32)}" if job.action == "compare" else "mov rax, rdi"
        # The callee was free to change these, and a later call must not seem to be passed what they held.
        wiped = (registers.general_name(at, 32) for at in registers.members(_CLOBBERED) if at != RAX)
        wipes = [*(f"mov {name}, 0" for name in wiped), *(f"pxor xmm{number}, xmm{number}" for number in vectors)]
        return [*code.render(assigned), result, *wipes]

    arguments = (job.count, job.value, job.limit, *(window.pointer for window in windows))
    inputs = registers.bits(location for location in arguments if location is not None)
    changed = _CLOBBERED | registers.bits(part for number in vectors for part in registers.vector_parts(number))
    return Replacement(bench, position, windows, make_stub(code, render, inputs, _CLOBBERED, changed))
