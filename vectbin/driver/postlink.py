"""Close the instruction-level channels, after every other pass.

Each target's plan is linked by itself and analysed again, so the sites of added code are found like any others.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from vectbin.analysis.taint.findings import Analysis
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.driver.plan import Plan
from vectbin.driver.validate import analyse_output
from vectbin.elf.read import parse
from vectbin.emit.copy import Copy
from vectbin.emit.link import Output, Variant, link_variants
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.emit.writer import unchanged_copy
from vectbin.ir import clone_ids
from vectbin.ir.function import Ending, Function
from vectbin.options import Channels
from vectbin.policy.model import Policy
from vectbin.postlink.exposure import Exposure, candidates, count_steps, prune
from vectbin.postlink.sites import ChannelSites
from vectbin.postlink.transcribe import LinkedFile, transcribe
from vectbin.support.arguments import Progress
from vectbin.support.cpu import TargetName


class _LinkedPlan(NamedTuple):
    """One target's plan, linked and analysed."""

    copies: list[Copy]
    output: Output
    analysis: Analysis
    exposures: dict[int, Exposure]


def close_channels(
    policy: Policy, channels: Channels, first: Analysis, plans: Mapping[TargetName, Plan], progress: Progress
) -> tuple[dict[TargetName, Plan], ChannelSites]:
    """The plans with their instructions replaced, and the sites for the report. The plans share their trampolines."""
    program, some = first.summarizer.program, next(iter(plans.values()))
    if not channels:
        return dict(plans), ChannelSites(program, channels, Counter())
    plain, trampolines, refusals = _plain_copies(first, channels, some)
    drafts = {
        target: _draft(policy, channels, first, target, replace(plan, trampolines=trampolines), plain, progress)
        for target, plan in plans.items()
    }
    # Other code may hold the address of a copy that has no trampoline.
    kept = {*some.trampolines, *(function for function, way in trampolines.items() if way.patch is None)}
    for draft in drafts.values():
        places = (draft.output.mark_at(at) for at, exposure in draft.exposures.items() if exposure.open)
        kept.update(clone_ids.address_of(place[0]) for place in places if place)
    trampolines = {function: way for function, way in trampolines.items() if function in kept}

    waived = {waiver.address for waiver in policy.waived}
    best = next(iter(drafts.values()))
    sites = ChannelSites(program, channels, count_steps(best.analysis, best.exposures, channels), waived)
    closed = dict(plans)
    for target, draft in drafts.items():
        copies, refused = [], dict[int, Refusal]()
        if draft.copies:
            file = LinkedFile(draft.analysis.summarizer.program, draft.output, draft.copies, kept)
            for done, old in enumerate(draft.copies):
                progress("replacing instructions", done, len(draft.copies))
                if clone_ids.address_of(old.function) in kept:
                    copy, its = transcribe(file, old, draft.exposures, program, channels)
                    copies.append(copy)
                    refused |= its
            closed[target] = replace(plans[target], copies=copies, trampolines=trampolines)
        for at, exposure in draft.exposures.items():
            if draft.output.mark_at(at):
                refusal = refused.get(at)
            else:
                refusal = refusals.get(exposure.function.address) or Refusal(Reason.OUTSIDE_COPY)
            sites.add(draft.analysis, draft.output, exposure, refusal)
    return closed, sites


class _Entries(Trampolines):
    def reserve(self, way: Trampoline) -> None:
        for start, patch in way.patches((way.patch or 0) + (1 << 20)).items():
            self._claim(start, len(patch))


def _plain_copies(
    first: Analysis, channels: Channels, plan: Plan
) -> tuple[list[Copy], dict[int, Trampoline], dict[int, Refusal]]:
    """Unchanged copies of the other functions that could have sites; all trampolines; and why some have no copy."""
    program, entries = first.summarizer.program, _Entries(first.summarizer.program)
    copies, trampolines, refusals = [], dict(plan.trampolines), {}
    for way in trampolines.values():
        entries.reserve(way)
    for address in sorted(filter(program.image.is_own, first.functions - trampolines.keys())):
        function = program.function(address)
        if _may_have_sites(function, channels):
            try:
                copy = unchanged_copy(program, address)
                trampolines[address] = entries.plan(function)
                copies.append(copy)
            except Refusal as refusal:
                refusals[address] = refusal
    return copies, trampolines, refusals


def _may_have_sites(function: Function, channels: Channels) -> bool:
    imports = any(
        block.callee and block.callee.name and block.ending is not Ending.LOCAL for block in function.blocks.values()
    )
    return (channels.silent_stores and imports) or any(any(candidates(op, channels)) for op in function.operations())


def _draft(
    policy: Policy,
    channels: Channels,
    first: Analysis,
    target: TargetName,
    plan: Plan,
    plain: list[Copy],
    progress: Progress,
) -> _LinkedPlan:
    image, copies = first.summarizer.program.image, [*plan.copies, *plain]
    output = Output(image.data, {}, [], target)
    if copies:
        names = {copy.function: copy.label for copy in copies}
        (output,) = link_variants(image.own, [Variant(target, copies)], plan.trampolines, names)
    earlier, stage = (first.summarizer, ()), partial(progress, "analysing instructions")
    linked = image.with_own(parse(image.path, output.data))
    analysis, exposures = analyse_output(linked, policy, first.entries, first.decided, output, stage, earlier, channels)
    progress("asking the solver", 0, 1)
    prune(analysis, list(exposures.values()), lambda _: None)
    return _LinkedPlan(copies, output, analysis, exposures)
