"""Guess what the file's writable tables hold: what they start with, or what a function of the file fills them with.

Any guess is safe, since a table is compared with it whenever a network's stack scope is entered. The outcome decides a
branch, so a table that may hold a secret gets no guess.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from vectbin.analysis.bounds.extents import Extents
from vectbin.analysis.domain.labels import either
from vectbin.cfg.xrefs import Xrefs
from vectbin.elf.image import Image
from vectbin.passes.memory.vectorize.candidates import Candidate
from vectbin.support.workers.scripts import run_script

Table = tuple[int, int]
"""An address and a size."""

_VECTOR = 32
_MAX_FILLERS, _MAX_IMAGE = 8, 1 << 26
_MAX_FIELD = 8192
"""How far a table may lie into a structure by which the code names it."""
_NOWHERE = 1 << 46


def expected_contents(extents: Extents, candidates: Iterable[Candidate]) -> dict[Candidate, bytes]:
    image, xrefs = extents.image, extents.views.strict.jumps.program.xrefs
    tables = {
        x: (x.lookup.start, x.lookup.extent) for x in candidates if _is_plain(image, x) and _is_public(extents, x)
    }
    contents = {table: image.read(*table) for table in tables.values()}
    if empty := [table for table, data in contents.items() if not any(data)]:
        contents |= _filled(image, _fillers(xrefs, empty), empty)
    return {candidate: contents[table] for candidate, table in tables.items() if any(contents[table])}


def _is_plain(image: Image, candidate: Candidate) -> bool:
    """Whether its table is whole vectors at a fixed place in the file's own data."""
    lookup, start = candidate.lookup, candidate.lookup.reach.start
    if lookup.is_constant or candidate.is_unproven or start.terms or lookup.reach.near is not None:
        return False
    place, size = lookup.reach.place.place, lookup.extent
    if not place or not place[0].in_file or size % _VECTOR or not image.is_own(lookup.start):
        return False
    return len(image.read(lookup.start, size)) == size and not image.has_relocation(lookup.start, lookup.start + size)


def _is_public(extents: Extents, candidate: Candidate) -> bool:
    lookup, block = candidate.lookup, candidate.context.terms.block
    for run, secret in extents.views.tainted:
        if block.address in run.entering:
            state = next(state for operation, state in run.replay(block) if operation is lookup.operation)
            address = run.executor.evaluate(lookup.operation.semantics.loads[0].address, state)
            if either(run.machine.memory.load(state.objects, address._replace(labels=0), lookup.size).labels) & secret:
                return False
    return True


def _fillers(xrefs: Xrefs, tables: Sequence[Table]) -> list[int]:
    """The functions that name the tables, or else something shortly before them. Those that name most come first."""
    named: dict[int, list[int]] = {}
    for address, users in xrefs.namers.items():
        distances = [max(start - address, 0) for start, size in tables if start - _MAX_FIELD <= address < start + size]
        for function in filter(None, map(xrefs.start_before, users)) if distances else ():
            named.setdefault(function, []).append(min(distances))
    return sorted(named, key=lambda function: (min(named[function]), -len(named[function]), function))[:_MAX_FILLERS]


def _filled(image: Image, functions: Sequence[int], tables: Sequence[Table]) -> dict[Table, bytes]:
    """For each, the most varied of what the functions leave there."""
    own = [segment for segment in image.segments if image.is_own(segment.start)]
    if not functions or max(x.end for x in own) - min(x.start for x in own) > _MAX_IMAGE:
        return {}
    segments = [(segment.start, image.read(segment.start, segment.end - segment.start)) for segment in own]
    words = [(at, slot.target or _NOWHERE) for at, slot in image.relocations.items() if image.is_own(at)]
    job = msgspec.msgpack.encode((segments, [(at, word % (1 << 64)) for at, word in words], functions, tables))
    result = run_script(Path(__file__).with_name("fill_worker.py"), job)
    if result.returncode:
        return {}
    found = zip(*msgspec.msgpack.decode(result.stdout), strict=True)
    return {table: max(each, key=lambda data: len(set(data))) for table, each in zip(tables, found, strict=True)}
