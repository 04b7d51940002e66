"""The pass that puts a batch on the way into each loop that can have one."""

from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress

from vectbin.analysis.bounds.contexts import Contexts
from vectbin.codegen.outcomes import Outcome
from vectbin.codegen.reasons import Refusal
from vectbin.elf.image import Image, Relocation
from vectbin.ir import registers
from vectbin.ir.function import Ending, Function
from vectbin.ir.structure import Loop
from vectbin.options import Options
from vectbin.passes.memory.iterations.code import BatchCode
from vectbin.passes.memory.iterations.head import Head
from vectbin.passes.memory.iterations.machines import machine_for
from vectbin.passes.memory.iterations.path import Access
from vectbin.passes.memory.iterations.recurrence import Recurrence, UnknownStride
from vectbin.passes.memory.iterations.terms import Term, Unsuitable
from vectbin.passes.memory.iterations.trace import Tracer, callees
from vectbin.passes.memory.vectorize.bytewise import layouts
from vectbin.passes.memory.vectorize.table_speculation import from_callers
from vectbin.passes.unit import Unit

_LOOKUPS = range(4, 200)
"""In one iteration. Each takes about 300 bytes of code."""
_CALL_DEPTH = 2
_MAX_BATCHES = 4
"""Of one loop, each for a function that it calls through a pointer."""


def functions_to_batch(contexts: Contexts, options: Options, skipped: Container[int]) -> Iterator[int]:
    """Those that may get a batch, and so a copy even if they have no site."""
    for function in dict.fromkeys(summary.function for summary in contexts.analysis.secrets.labels):
        is_analysed = contexts.program.image.is_own(function.address) and contexts.meets_secrets(function.address)
        if is_analysed and function.address not in skipped and any(_candidates(contexts, options, function)):
            yield function.address


def _candidates(contexts: Contexts, options: Options, function: Function) -> Iterator[Loop]:
    """The loops that have lookups, themselves or in their callees. The second scan of a large run knows too little."""
    if options.batch and options.strategy == "auto" and not (options.channels or contexts.limits.bottom_up):
        loops = function.structure.loops()
        yield from (x for x in loops if _lookups(contexts, function, x.blocks, _CALL_DEPTH) >= _LOOKUPS[0])


def _lookups(contexts: Contexts, function: Function, blocks: frozenset[int] | None, depth: int) -> int:
    """In some blocks and what they call. None count beside another kind of site."""
    found = Counter[str]()
    for block in (block for at, block in function.blocks.items() if blocks is None or at in blocks):
        found.update(channel for x in block.operations for channel in contexts.leaks_at(x.address))
        called = (
            contexts.program.function(x) for x in callees(contexts, function, block) if depth and contexts.work(x)
        )
        found["load"] += max((_lookups(contexts, callee, None, depth - 1) for callee in called), default=0)
    return found["load"] if found.total() == found["load"] else 0


def batch_iterations(unit: Unit) -> dict[int, Outcome]:
    """It settles no site."""
    function = unit.rewritten.function
    for loop in _candidates(unit.contexts, unit.options, function) if not unit.plans and machine_for(unit) else ():
        choices = (callees(unit.contexts, function, function.blocks[at]) for at in sorted(loop.blocks))
        several = dict.fromkeys(callee for found in choices if found[1:] for callee in found)
        ciphers = [x for x in several if _lookups(unit.contexts, unit.contexts.program.function(x), None, 1)]
        batches = 0
        for chosen in ciphers or (None,):
            with suppress(Unsuitable, Refusal):
                if batches < _MAX_BATCHES:
                    _batch(unit, loop, chosen)
                    batches += 1
    return {}


def _batch(unit: Unit, loop: Loop, chosen: int | None) -> None:
    rewritten, function, code = unit.rewritten, unit.rewritten.function, machine_for(unit)
    sources = [function.blocks[at] for at in function.structure.predecessors[loop.head] if at not in loop.blocks]
    is_plain = all(x.ending in (Ending.LOCAL, Ending.CALL) and x.landing_pad is None for x in sources)
    # No stack scope and no vector network may span the way in, and a block with lookups is better off in one.
    has_sites = any(unit.contexts.leaks_at(operation.address) for x in sources for operation in x.operations)
    if not code or len(sources) != 1 or not is_plain or has_sites or rewritten.live[loop.head] & registers.FLAGS:
        raise Unsuitable
    tracer = Tracer(unit.contexts, unit.extents, loop, rewritten.live[loop.head], chosen)
    try:
        recurrence = Recurrence(tracer.run(), unit.extents.image, tracer.head)
    except UnknownStride as stride:
        tracer.head.expected[stride.term] = tracer.terms.constant(stride.likely, stride.term.width)
        recurrence = Recurrence(tracer.run(), unit.extents.image, tracer.head)
    path = recurrence.path
    if tracer.is_partial or len(path.lookups) not in _LOOKUPS or sum(x.size for x in path.lookups) < code.least_bytes:
        raise Unsuitable
    if not all(_suits(unit, recurrence, tracer.head, table) for table in set(path.lookups)):
        raise Unsuitable
    bound = {f".Lbatched_{function.address:x}_{slot.slot:x}": slot for slot in path.bindings}
    batch = BatchCode(code, recurrence, rewritten.live[loop.head])
    stub = batch.stub({label: path.bindings[slot] for label, slot in bound.items()})
    rewritten.on_edges.setdefault((sources[0].address, loop.head), []).append(stub)
    rewritten.imports |= bound


def _suits(unit: Unit, recurrence: Recurrence, head: Head, table: Access) -> bool:
    """Whether a table is at a public address, and is not better computed, as one that the file fills may be too."""
    (base, offset), terms, image = table.address, recurrence.terms, unit.extents.image

    def slot_of(term: Term) -> Relocation | None:
        return image.relocations.get(term.value) if term.kind == "load" and term.args[0] is terms.file else None

    is_used = any(access.address.base is base and access.kind != "lookup" for access in recurrence.path.accesses)
    if not (is_used or base is terms.file or all(head.is_public(x) or slot_of(x) for x in terms.summands(base))):
        return False
    if slot := slot_of(base):
        origin = slot.target
    elif value := head.likely(base):
        origin = value.file_address or from_callers(unit.extents, value)
    else:
        origin = 0 if base is terms.file else None
    return origin is None or _has_no_structure(image, origin + offset, table.size)


def _has_no_structure(image: Image, start: int, size: int) -> bool:
    if not image.is_read_only(start, start + size):
        return False
    planes = tuple(image.read(start, size)[byte::4] for byte in range(4))
    return size.bit_count() != 1 or not layouts.computed(planes)
