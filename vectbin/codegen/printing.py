"""A function as the passes have left it, as text for people. Virtual registers and local labels start with `%`."""

import re
from collections.abc import Iterable, Iterator

from vectbin.codegen.inst import Inst
from vectbin.codegen.linearized import LinearizedRegion, Resume, Stubs, Text
from vectbin.codegen.rewritten import Rewritten
from vectbin.codegen.stub import Stub
from vectbin.ir import clone_ids
from vectbin.ir.function import Function

_MARGIN = 16
_CONDITIONS = {None: "", True: "  # if predicated", False: "  # unless predicated"}


def lines(rewritten: Rewritten) -> Iterator[str]:
    """Added code has a `+` before it, and an instruction that it replaces a `-`."""
    numbers: dict[str, int] = {}
    for line in _function(rewritten):
        yield re.sub(
            r"(?<=%[gvmL])\d+|(?<=\.Ldata_)\w+", lambda match: str(numbers.setdefault(match[0], len(numbers))), line
        )


def _function(rewritten: Rewritten) -> Iterator[str]:
    is_linearized = any(rewritten.regions.values())
    for address, block in rewritten.function.blocks.items():
        if region := rewritten.regions.get(address):
            yield f"{_name(address)}:  # linearized"
            yield from _region(rewritten.function, region)
        elif not (is_linearized and address in rewritten.regions):
            yield f"{_name(address)}:  # to {', '.join(map(_name, block.edges)) or 'the caller'}"
            for operation in block.operations:
                at, instead = operation.address, rewritten.instead.get(operation.address)
                yield from _stubs(rewritten.before.get(at, ()))
                yield f"{_name(at):>{_MARGIN}} {'-' if instead else ' '} {operation.text}"
                yield from _stubs([instead] if instead else ())
            for to in (to for to in block.edges if (address, to) in rewritten.on_edges):
                yield f"{_name(address)}:  # on the way to {_name(to)}"
                yield from _stubs(rewritten.on_edges[address, to])


def _region(function: Function, region: LinearizedRegion) -> Iterator[str]:
    for step in (step for stretch in region.stretches for step in stretch):
        if isinstance(step, Text) and step.role == "original":
            # Most stand as their bytes.
            operation = function.operation_at(step.origin)
            for number, line in enumerate(_insts(step.insts, _name(step.origin) + "  ")):
                yield f"{line}  # {operation.text}" if operation and not number else line
        elif isinstance(step, Text):
            yield from _insts(step.insts, "+")
        elif isinstance(step, Stubs):
            yield from _stubs(step.stubs)
        elif isinstance(step, Resume):
            yield f"{'+':>{_MARGIN + 2}} jmp {_name(step.block)}"


def _stubs(stubs: Iterable[Stub]) -> Iterator[str]:
    return _insts((inst for stub in stubs for inst in stub.insts), "+")


def _insts(insts: Iterable[Inst], margin: str) -> Iterator[str]:
    return (f"{margin:>{_MARGIN + 2}} {inst.text()}{_CONDITIONS[inst.predicated]}" for inst in insts)


def _name(address: int) -> str:
    """A clone has its number after a dot."""
    instance = clone_ids.instance_of(address)
    return f"{clone_ids.address_of(address):#x}" + f".{instance}" * bool(instance)
