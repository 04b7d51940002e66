"""Have the loader resolve symbols into added variables, at load even where the file's own slots are bound lazily."""

from collections.abc import Mapping
from typing import NamedTuple

from vectbin.elf import headers as elf
from vectbin.elf.headers import RELA, Headers
from vectbin.elf.image import Image

_JUMP_SLOT, _SYMBOL_BITS = 7, -1 << 32


class Binding(NamedTuple):
    slot: int
    """The relocation whose symbol is asked for."""
    as_call: bool
    """Ask where a call ends up. A non-PIE program that takes the function's address makes its own PLT entry that."""


def slots_of(image: Image, function: int, as_call: bool) -> list[Binding]:
    """One for each distinct way in which the loader binds a function. None if it cannot be asked for more."""
    if elf.DT_RELA not in image.headers.dynamic:
        return []
    found = {}
    for _, slot, kind, addend in image.headers.rela_entries():
        relocation = image.relocations.get(slot)
        if relocation and relocation.kind == "symbol" and relocation.target == function:
            binding = Binding(slot, as_call and not addend)
            found[_asked(binding, kind), addend] = binding
    return sorted(found.values())


def slot_of_import(image: Image, name: str) -> Binding | None:
    """For a call of an import. None if the loader cannot be asked for more."""
    slots = (at for at, slot in image.relocations.items() if slot.kind == "symbol" and slot.symbol == name)
    slot = min(slots, default=None)
    return None if slot is None or elf.DT_RELA not in image.headers.dynamic else Binding(slot, as_call=True)


def relocations_with(headers: Headers, bindings: Mapping[int, Binding]) -> bytes:
    """A longer table for DT_RELA, by which each variable gets what its slot gets."""
    dynamic = headers.dynamic
    start, size = dynamic[elf.DT_RELA], dynamic[elf.DT_RELASZ]
    if start <= dynamic.get(elf.DT_JMPREL, -1) < start + size:  # some linkers count the lazy ones in
        size = dynamic[elf.DT_JMPREL] - start
    like = {slot: rest for _, slot, *rest in headers.rela_entries()}
    table = headers.read(start, size)
    for variable, binding in bindings.items():
        kind, addend = like[binding.slot]
        table += RELA.pack(variable, _asked(binding, kind), addend)
    return table


def _asked(binding: Binding, kind: int) -> int:
    return kind & _SYMBOL_BITS | _JUMP_SLOT if binding.as_call else kind
