"""Whether a file can ask the kernel to share memory. stubs/sharing.s finds that out for the other modules, at load."""

from functools import lru_cache

from iced_x86 import Decoder, Mnemonic

from vectbin.elf.image import Image

_MAPPERS = ("mmap", "mmap64", "shmat", "syscall")
_ENTRIES = {b"\x0f\x05": Mnemonic.SYSCALL, b"\xcd\x80": Mnemonic.INT}


@lru_cache(maxsize=4)
def makes_system_calls(image: Image) -> bool:
    """By an instruction of its own."""
    code = (image.read(start, end - start) for start, end in image.code_ranges)
    likely = (data for data in code if any(entry in data for entry in _ENTRIES))
    return any(instruction.mnemonic in _ENTRIES.values() for data in likely for instruction in Decoder(64, data))


def may_map(image: Image) -> bool:
    """Whether it may put shared memory over its own data."""
    return any(relocation.symbol in _MAPPERS for relocation in image.relocations.values()) or makes_system_calls(image)
