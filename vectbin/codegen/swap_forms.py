"""The forms in which the second scan lets code on shared bytes branch on a secret, or reach a secret address.

A tag says only where to look. Each form is matched against the decoded instructions, operands and all.
"""

import re
from collections.abc import Iterator, Set

from iced_x86 import Decoder, Formatter, FormatterSyntax, MemorySizeOptions

from vectbin.codegen.outcomes import Leak
from vectbin.codegen.tags import Tag

_FORMATTER = Formatter(FormatterSyntax.INTEL)
_FORMATTER.memory_size_options = MemorySizeOptions.NEVER
_FORMATTER.show_branch_size = _FORMATTER.branch_leading_zeros = _FORMATTER.uppercase_hex = False
_FORMATTER.hex_prefix, _FORMATTER.hex_suffix = "0x", ""
_MEMORY, _RCX = r"\[[^\]]*\]", "(?:cl|cx|ecx|rcx)"


def _form(*lines: str) -> re.Pattern[str]:
    """For instructions that follow one another. The group `branch` gets the address of one that has a `!` before it."""
    return re.compile("".join(rf"(?P<branch>\w+) {x[1:]}\n" if x[0] == "!" else rf"\w+ {x}\n" for x in lines))


_RACE = _form(
    rf"mov rax,(?P<word>{_MEMORY})",
    r"(?:(?:mov|add|and|or|xor|cmovne) rcx,.*\n\w+ |cmp .*\n\w+ )*(?:lock )?cmpxchg (?P=word),rcx",
    r"!jne \w+",
)
"""A swap of the word that was just read, which fails only if another has written that meanwhile."""
_CHANGED = _form(rf"(?:mov|movzx) \w+,{_MEMORY}", r"xor \w+,\[rsp.*(?:\n\w+ or \w+,\w+)?", r"!jne \w+")
"""The end of a comparison of words with their copies in the stack, which differ only if another has written them."""
_RETRY = _form(rf"lock cmpxchg {_MEMORY},{_RCX}", "mov ecx,0", r"cmovne rcx,\w+", r"!jrcxz \w+")
"""It goes on, unless a swap has failed."""
_PAGE = _form(r"(?:or|xor) rcx,rax", rf"(?:and rcx,{_MEMORY}\n\w+ )?shr rcx,0xc", r"!jne \w+")
"""It shows whether two addresses are on one page, and nothing of where in it."""
_RANGE = _form(
    r"cmp (?P<offset>\w+),\w+",
    r"!jbe \w+",
    rf"mov rcx,{_MEMORY}(?=\n(?P<store>\w+) )",
    rf"(?:mov|add|and|or|xor) \[\w+\+(?P=offset)\],{_RCX}",
    r"jmp \w+",
)
"""The original store, which runs only for an offset past the reach."""
_KEEPING = r"(?:[vk]\w+|mov|lea|add|sub|and|cmov\w+|cmp|test|j\w+) (?![re]?[ac][xlh],|fs:).*"
"""An instruction that changes neither rax nor rcx."""
_RESTARTABLE = _form(
    r"mov rcx,\[0x\w+\](?=\n(?P<test>\w+) )",
    r"mov rcx,\[rcx\]",
    r"cmp fs:\[rcx\+4\],0",
    r"jl \w+(?=\n(?P<tested>\w+) )",
    r"(?:(?:(?:mov|sub) \[rsp.*|lea rax,\[0x.*)\n\w+ )*lea rax,\[rsp.*",
    rf"(?:{_KEEPING}\n\w+ )*{_KEEPING}(?=\n(?P<set>\w+) )",
    r"mov fs:\[rcx\+8\],rax(?=\n(?P<start>\w+) )",
    rf"(?:{_KEEPING}\n\w+ )*jmp \w+(?=\n(?P<clear>\w+) )",
    r"mov fs:\[rcx\+8\],0(?=\n(?P<cleared>\w+) )",
)
"""The uses of the thread's `rseq` area, which is found from a variable and gets only an address in the stack."""
_WATCH = (
    _form(
        r"lea rcx,\[rax-0x53053053\]",
        r"mov \[rsp.*,rcx",
        r"(?:(?:mov rcx,\[(?:0x\w+|rcx)\]|test rcx,rcx|cmp \[rcx\],0|je \w+)\n\w+ )+cmp fs:\[rcx\+4\],0",
        r"jl \w+",
        r"mov fs:\[rcx\+8\],rax",
        r"add rcx,fs:\[0\]",
        r"add rcx,0xffffffffacfacfb5",
        r"mov \[rsp.*,rcx",
    ),
    _form(r"mov (?P<at>\w+),\[rsp.*", r"lea (?P<own>\w+),\[rsp.*", r"cmp \[(?P=at)\+0x53053053\],(?P=own)", r"jne \w+"),
    _form(r"mov (?P<at>\w+),\[rsp.*", r"mov \[(?P=at)\+0x53053053\],0"),
)
"""The same for a watch: its start, its test and its end."""


def upkeep(code: bytes, address: int) -> Iterator[tuple[int, int]]:
    """The start and end of each use of the `rseq` area. To the scan, that could be any of the program's own data."""
    listing = _listing(code, address)
    for match in (match for form in _WATCH for match in form.finditer(listing)):
        yield (
            int(match[0].split()[0], 16),
            int(listing[match.end() :].split(" ", 1)[0] or f"{address + len(code):x}", 16),
        )
    for match in _RESTARTABLE.finditer(listing):
        for start, end in (("test", "tested"), ("set", "start"), ("clear", "cleared")):
            yield int(match[start], 16), int(match[end], 16)


def races(code: bytes, address: int) -> Iterator[int]:
    """The branches of a stretch that are taken only when another thread or a handler comes between."""
    listing = _listing(code, address)
    yield from (int(x["branch"], 16) for x in _RACE.finditer(listing) if not re.search("r[ac]x", x["word"]))
    yield from (int(match["branch"], 16) for match in _CHANGED.finditer(listing))


def findings(code: bytes, address: int, tags: Set[Tag]) -> Iterator[Leak]:
    """Those that are meant."""
    listing = _listing(code, address)
    yield from ((branch, "branch") for branch in races(code, address))
    for form in (_RETRY, *(_PAGE, _RANGE) * ("store guard" in tags)):
        for match in form.finditer(listing):
            yield int(match["branch"], 16), "branch"
            if form is _RANGE:
                yield int(match["store"], 16), "store"
                yield int(match["store"], 16), "load"


def _listing(code: bytes, address: int) -> str:
    return "".join(f"{x.ip:x} {_FORMATTER.format(x)}\n" for x in Decoder(64, code, ip=address))
