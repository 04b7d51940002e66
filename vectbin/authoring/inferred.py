"""Write down what inference decided, as a policy that gives the same result."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.domain.place_names import by_value, describe_bytes, spelled
from vectbin.analysis.domain.roots import FAR, Root
from vectbin.analysis.interproc.summary import Summary
from vectbin.analysis.taint.arity import doubtful
from vectbin.analysis.taint.assertions import apply_assertions
from vectbin.analysis.taint.entry_points import is_inferred
from vectbin.analysis.taint.findings import Analysis
from vectbin.authoring.builds import Build
from vectbin.driver.several import qualified
from vectbin.driver.views import views
from vectbin.elf.image import Image
from vectbin.policy import pins, write
from vectbin.policy.file import VERSION
from vectbin.policy.model import Policy
from vectbin.policy.request import ParsedPolicy
from vectbin.policy.write import quoted
from vectbin.results import assumptions
from vectbin.support.arguments import Progress
from vectbin.support.text import count, printable

_COLUMNS = 116
_FAR_OFF = 1 << 20
"""A wider span is the range of an index rather than the size of an object."""
_PUBLIC = """
# Inference takes arguments and all that they lead to for secret, except pointers and what is listed. Check each line.
# If it is secret after all, move it to `secret`. If something called secret below is not, add it.
"""
_LEARNED = """
# What the command showed. These lines choose what is analysed, and bound it; none can change what the output computes.
"""
_HINTS = {
    "secret": ('"F:argN", "F:argN[LO:HI]", "F:argN[8]->[:]", "global:NAME"', "a value, or bytes"),
    "declassify": ('"F:return", "F:argN[LO:HI]"', "public once F has returned"),
    "owned": ('"F:argN[LO:HI]"', "bytes that no other thread uses, so that F may rewrite them"),
    "ranges": ('"F:argN:u32:LO..HI"', "checked at run time"),
    "tables": ('"0xADDRESS:BYTES"', "the size of a load's table"),
    "loops": ('"0xADDRESS:COUNT"', "the most iterations"),
    "waive": ('"0xADDRESS: REASON"', "a site that may stay"),
}


def describe(images: Sequence[Image], request: ParsedPolicy, progress: Progress) -> str:
    lists: dict[str, dict[str, None]] = defaultdict(dict)
    inferred, settings, policies, entries = list[str](), dict[str, None](), list[Policy](), 0
    # One view will do for all the files that it holds.
    for image, policy in {tuple(view.image.members): view for view in views(images, request)}.values():
        if policy is None:
            continue
        build = Build(image, progress)
        analysis = build.analyse(policy)
        apply_assertions(analysis, policy)
        name = cache(build.name)
        for key, items in write.lists(policy, name, image.spelled).items():
            lists[key] |= dict.fromkeys(items)
        inferred += (qualified(line, image) for line in _inferred(analysis, policy, name, set(lists["public"])))
        settings |= dict.fromkeys(write.settings(replace(policy, everything=False), name).splitlines(keepends=True))
        policies.append(policy)
        entries += len(analysis.entries)
    subject = images[0].path.name if len(images) == 1 else count(len(images), "file")
    pinned = list(map(quoted, pins.pins_of(images)))
    parts = [
        f"# The policy of {printable(subject)}: {count(entries, 'entry point')}.\n",
        f"version = {VERSION}\n",
        f"build_id = {_listed(pinned) if images[1:] else pinned[0]}  # remove to accept any build\n",
        "whole_file = true  # infer at every entry point, even once secrets are named\n" * policies[0].infers_all,
        '# The program\'s secrets are what it reads. To choose: inputs = ["stdin"]\n' * any(x.main for x in policies),
        *(line for line in settings if sum(bool(x.main) for x in policies) < 2 or not line.startswith("main")),
        *(write.toml_list(key, items) for key, items in lists.items() if key not in ("public", "learned")),
    ]
    public = [*(f"    {quoted(item)},\n" for item in lists["public"]), *inferred]
    parts += [_PUBLIC * bool(inferred), "public = [\n", *public, "]\n"] if public else []
    parts += [_LEARNED, write.toml_list("learned", lists["learned"])] * bool(lists["learned"])
    parts.append("\n# Further keys. The report of a scan gives the lines that would settle each remaining site.\n")
    parts += (f"# {key} = [{forms}]  # {meaning}\n" for key, (forms, meaning) in _HINTS.items() if not lists[key])
    if request.verify:
        parts += ["\n[verify]\n", *(f"{quoted(key)} = {_inline(x)}\n" for key, x in request.verify.value.items())]
    return "".join(parts)


def _listed(items: Iterable[str]) -> str:
    return "[\n" + "".join(f"    {item},\n" for item in items) + "]"


def _inferred(analysis: Analysis, policy: Policy, name: Callable[[int], str], given: set[str]) -> Iterator[str]:
    program = analysis.summarizer.program
    arguments, escapes = defaultdict(set), defaultdict(list)
    for guess in analysis.assumptions:
        if guess.rule == assumptions.PUBLIC_ARGUMENT:
            arguments[guess.function].add(guess.detail)
    for escape in sorted(analysis.escapes, key=lambda escape: escape.secret):
        escapes[escape.function].append(escape.secret.removeprefix(f"{escape.function}:"))
    for summary in sorted(analysis.secrets.entries, key=lambda summary: name(summary.function.address)):
        address, title = summary.function.address, summary.function.name
        decided = analysis.decided.get(address, {})
        labels, bit = analysis.secrets.entries[summary] & ~doubtful(summary), summary.labels.existing
        secret = [source for source, is_public in decided.items() if not is_public and bit(source) & labels]
        in_registers = [x for x in secret if x.kind == "register" and bit(x) & summary.relevant]
        secret = [source for source in secret if source.kind != "register"]
        passed = (source for source in summary.labels.sources if by_value(source) is not None)
        values = {source for source in passed if describe_bytes(source) in arguments[title]}
        public = sorted(
            {*values, *(x for x, is_public in decided.items() if is_public and by_value(x) is None)}, key=_order
        )
        if not is_inferred(program, policy, address) or not (secret or in_registers or public):
            continue
        yield from _comment(name(address))
        names = dict.fromkeys(map(describe_bytes, (*sorted(in_registers, key=_order), *_joined(secret))))
        yield from _comment("  secret: ", names) if names else ()
        yield from _comment("  leaves secrets in: ", escapes[title]) if escapes[title] else ()
        lines = {_line(summary, source, name(address), secret, given): None for source in public}
        yield from filter(None, lines)


def _line(summary: Summary, source: Source, function: str, secret: list[Source], given: set[str]) -> str | None:
    """A comment, if a line of the policy would say more than inference did, or cannot say it."""
    text = spelled(function, source)
    is_pointer = source.stop - source.start == 8 and source.root.pointee(source.start)[0] in summary.uses.pointers
    role = "the value itself" if by_value(source) is not None else "a pointer" if is_pointer else "a count or a mode"
    covers = (s.root == source.root and source.start <= s.start and s.stop <= source.stop for s in secret)
    if text is None or source.root.is_many or any(covers):
        return f"    #   public: {printable(describe_bytes(source))}, {role}\n"
    return None if text in given else f"    {quoted(text)},  # {role}\n"


def _order(source: Source) -> tuple[str, int, int]:
    return describe_bytes(source).rpartition("[")[0] or describe_bytes(source), source.start, source.stop


def _joined(sources: Iterable[Source]) -> list[Source]:
    spans: dict[Root, list[Source]] = defaultdict(list)
    open_ended = (
        source._replace(start=source.start if source.start > -_FAR_OFF else 0, stop=FAR)
        if source.stop - source.start > _FAR_OFF
        else source
        for source in sources
    )
    for source in sorted(open_ended, key=_order):
        mine = spans[source.root]
        if mine and source.start <= mine[-1].stop:
            mine[-1] = mine[-1]._replace(stop=max(mine[-1].stop, source.stop))
        else:
            mine.append(source)
    return [source for mine in spans.values() for source in mine]


def _comment(start: str, items: Iterable[str] = ()) -> Iterator[str]:
    lines = textwrap.wrap(printable(start + ", ".join(items)), _COLUMNS - 6, subsequent_indent="    ")
    return (f"    # {line}\n" for line in lines)


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{quoted(key)} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return quoted(value) if isinstance(value, str) else str(value).lower()
