"""What an entry point's arguments are, as far as the analysis and the policy tell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from vectbin.analysis.domain.labels import Source, either
from vectbin.analysis.domain.place_names import argument_index, by_value, vector_index
from vectbin.analysis.domain.roots import ANYWHERE, Kind, Root
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.entry_points import is_inferred
from vectbin.analysis.taint.evidence import claims_of
from vectbin.analysis.taint.findings import Analysis
from vectbin.elf.headers import align
from vectbin.policy.model import Argument, Policy
from vectbin.verification.inputs.buffers import (
    DEFAULT_NUMBER,
    DEFAULT_SIZE,
    LARGEST_SIZE,
    ArgPath,
    ArgSpan,
    Inputs,
    NewBuffer,
    Public,
)
from vectbin.verification.inputs.declared import completed, pointers_to, span_of
from vectbin.verification.tracer.agent import MOST_ARGUMENTS

_REGISTER_ARGUMENTS = tuple(map(ArgSpan.argument, range(6)))
_Role = Literal["number", "doubtful", "secret"]
"""A public count or mode, any other public input, or a secret."""


@dataclass(frozen=True)
class CallShape:
    inputs: Inputs
    """A first guess."""
    numbers: tuple[ArgSpan, ...]
    """The public numbers that steer the function."""
    doubtful: tuple[ArgSpan, ...]
    """What else to change if the guess crashes."""
    indices: tuple[ArgSpan, ...]
    """The secret numbers to narrow if it still does, as an index or a count with no bound in the code needs."""
    declared_sizes: dict[ArgPath, int]
    """For each buffer whose declared extent may be all of it."""
    bounds: dict[ArgSpan, range]
    """The declared ranges of arguments."""
    sites: frozenset[int]
    """The secret-dependent instructions that the call may reach."""


def shape_of(analysis: Analysis, policy: Policy, function: int, given: Inputs) -> CallShape:
    program = analysis.summarizer.program
    inferred = is_inferred(program, policy, function)
    owned = [argument for argument in policy.owned if argument.function == function]
    bounds = {ArgSpan.argument(r.argument): range(r.low, r.high + 1) for r in policy.ranges if r.function == function}
    secrets = [argument for argument in policy.secrets if argument.function == function]
    public = [argument for argument in policy.public if argument.function == function]
    summary = analysis.summarizer.entry(function)
    sources = list(_secret_sources(summary, analysis)) if summary else []
    secret = [span_of(argument) for argument in secrets]
    secret += _left_in_handles(summary, analysis) if summary and not (inferred or secrets) else []
    # The search may yet find that one of these is a pointer.
    unnamed = [span for s in sources if (span := _field(s)) and not span.buffer and span not in secret]
    floats = sorted({number for source in sources if (number := vector_index(source)) is not None})
    given = completed(given, policy, function, program.image, secret + unnamed, floats)
    values: dict[ArgSpan, Public] = {}
    numbers: list[ArgSpan] = []
    doubtful: list[ArgSpan] = []
    indices: list[ArgSpan] = []
    extents: dict[ArgPath, int] = {}
    if summary:
        values = dict.fromkeys(_pointers(summary), NewBuffer())
        for span, role in _steering(summary, analysis.secrets.entries.get(summary, 0), public):
            if role == "secret":
                indices.append(span)
            else:
                (numbers if role == "number" and span not in values else doubtful).append(span)
        values |= dict.fromkeys(numbers, DEFAULT_NUMBER)
        extents = _extents(summary)
    else:
        values = dict.fromkeys(_REGISTER_ARGUMENTS, NewBuffer())

    for argument in secrets + public + owned:
        values |= dict.fromkeys(pointers_to(argument), NewBuffer())
    declared: dict[ArgPath, int] = {}
    for span in (*secret, *map(span_of, owned)):
        if span.buffer:
            declared[span.buffer] = max(declared.get(span.buffer, 0), span.stop)
        else:
            values.pop(span, None)
    values |= {s: b.start for s, b in bounds.items() if s not in secret + unnamed and DEFAULT_NUMBER not in b}
    for buffer, stop in declared.items():
        extents[buffer] = max(extents.get(buffer, 0), stop if stop < LARGEST_SIZE else 0)
    values = {span: value for span, value in values.items() if not _is_given(span, given)} | given.values
    if inferred:
        # The search may yet make a pointer of any of these.
        buffers = dict.fromkeys(span.pointee for span in (*values, *_REGISTER_ARGUMENTS, *doubtful))
        secret += [ArgSpan(buffer, 0, LARGEST_SIZE) for buffer in buffers if buffer[0] < 8 * MOST_ARGUMENTS]

    def is_free(span: ArgSpan) -> bool:
        """A set-up call fills what it is given."""
        cell = span.pointee[0] // 8
        prepared = any(cell == call.result or (span.buffer and cell in call.arguments) for call in given.setups)
        return not prepared and not _is_given(span, given)

    sizes = {buffer: align(2 * extent) for buffer, extent in extents.items() if 2 * extent > DEFAULT_SIZE}
    inputs = replace(
        given,
        secret=[*secret, *unnamed, *given.secret],
        public=[span_of(argument) for argument in public if argument.pointee],
        values=values,
        sizes=sizes | given.sizes,
        extents=extents | given.sizes,
    )
    numbers = [s for s in dict.fromkeys(numbers) if is_free(s) and s not in secret]
    doubtful = [s for s in dict.fromkeys([*_REGISTER_ARGUMENTS, *doubtful]) if is_free(s) and s not in numbers + secret]
    indices = [s for s in dict.fromkeys(indices + unnamed) if is_free(s) and s.stop - s.start > 1 and s not in values]
    tight = {b: align(extents[b], 16) for b, stop in declared.items() if stop < LARGEST_SIZE and b not in given.sizes}
    tight = {} if any(call.function for call in given.setups) else tight
    sites = _sites(summary, analysis) if summary else frozenset()
    return CallShape(inputs, tuple(numbers), tuple(doubtful), tuple(indices), tight, bounds, sites)


def _secret_sources(summary: Summary, analysis: Analysis) -> Iterator[Source]:
    secret = analysis.secrets.entries.get(summary, 0)
    return (source for number, source in enumerate(summary.labels.sources) if secret & 1 << 2 * number)


def _left_in_handles(summary: Summary, analysis: Analysis) -> Iterator[ArgSpan]:
    """The bytes behind its arguments in which another entry point leaves a secret."""
    for bit, source in summary.labels.among(analysis.secrets.labels.get(summary, 0)):
        holder = _holder(source.root) if source.kind in ("field", "span") else None
        if holder and (summary, bit) in analysis.secrets.came_by and 0 <= source.start < LARGEST_SIZE:
            yield ArgSpan(holder.pointee, source.start, min(source.stop, LARGEST_SIZE))


def _is_given(span: ArgSpan, given: Inputs) -> bool:
    others = (*given.values, *given.ranges)
    return any(span.buffer == other.buffer and span.start < other.stop and other.start < span.stop for other in others)


def _holder(root: Root) -> ArgSpan | None:
    """The argument or the field whose value a root is."""
    if (index := argument_index(root)) is not None:
        return ArgSpan.argument(index) if 0 <= index < MOST_ARGUMENTS else None
    outer = _holder(root.parent) if root.kind is Kind.INPUT and root.parent else None
    offset = 0 if root.key == ANYWHERE else root.key
    return ArgSpan(outer.pointee, offset, offset + 8) if outer and 0 <= offset < LARGEST_SIZE // 2 else None


def _pointers(summary: Summary) -> Iterator[ArgSpan]:
    uses = summary.uses
    roots = {root for root, alone in uses.pointers.items() if alone}
    roots |= {source.root for source in summary.labels.sources if source.kind in ("field", "span")} - set(uses.pointers)
    roots = {link for root in roots for link in root.lineage()}
    for terms in sorted(sorted(filter(_holder, terms), key=_place) for terms in uses.sums):
        # One term is the pointer. C passes it before its length, more often than not.
        if roots.isdisjoint(terms):
            roots.update(terms[0].lineage() if terms else ())
    return filter(None, map(_holder, roots))


def _place(root: Root) -> ArgPath:
    holder = _holder(root)
    return holder.pointee if holder else ()


def _steering(summary: Summary, secret: int, public: list[Argument]) -> Iterator[tuple[ArgSpan, _Role]]:
    """The inputs that reach a branch or an address."""
    uses = summary.uses
    steering = either(uses.control | uses.index | uses.table_index)
    handed_on = 0
    for (_, channel), labels in summary.observed.items():
        steering |= either(labels) if channel == "division" else 0
        handed_on |= either(labels) if channel == "call" else 0
    bookkeeping = claims_of(summary).public
    named = {span_of(argument) for argument in public}
    for number, source in enumerate(summary.labels.sources):
        bit, span = 1 << 2 * number, _field(source)
        is_term = source.kind == "register" and Root(Kind.INPUT, source.start) in uses.pointers
        if span and (bit & steering or is_term or (span.buffer and bit & bookkeeping)):
            is_number = not span.buffer or bit & bookkeeping or span in named
            yield span, "secret" if bit & secret else "number" if is_number else "doubtful"
        elif span and bit & handed_on & ~secret and span.buffer:
            yield span, "doubtful"


def _field(source: Source) -> ArgSpan | None:
    if (index := by_value(source)) is not None:
        return ArgSpan.argument(index) if 0 <= index < MOST_ARGUMENTS else None
    holder = _holder(source.root)
    is_number = source.kind == "field" and 0 <= source.start < LARGEST_SIZE // 2 and source.stop - source.start <= 8
    return ArgSpan(holder.pointee, source.start, source.stop) if holder and is_number else None


def _extents(summary: Summary) -> dict[ArgPath, int]:
    """How far into each buffer the function is known to go."""
    reads = ((source.root, source.stop) for source in summary.labels.sources)
    extents: dict[ArgPath, int] = {}
    for root, stop in (*reads, *((root, stop) for root, _, stop, _ in summary.stores())):
        if (holder := _holder(root)) and stop < LARGEST_SIZE // 2:
            extents[holder.pointee] = max(extents.get(holder.pointee, 0), stop)
    return extents


def _sites(summary: Summary, analysis: Analysis) -> frozenset[int]:
    seen, waiting = {summary}, [summary]
    while waiting:
        callees = {call.callee for call in waiting.pop().calls} - seen
        seen |= callees
        waiting += callees
    functions = {member.function.address for member in seen}
    found = (finding for finding in analysis.findings if finding.channel not in ("call", "unanalysed"))
    return frozenset(finding.address for finding in found if finding.function in functions)
