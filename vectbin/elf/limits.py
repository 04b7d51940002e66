"""The largest input that is accepted. All is checked from the headers, before any table is read."""

from vectbin.elf import headers as elf
from vectbin.elf.headers import RELA, SYMBOL, Headers
from vectbin.errors import InputError

# Added code reaches the old code with 32-bit displacements, and needs room of its own.
MAX_FILE_SIZE = 1 << 31
MAX_SPAN = (1 << 31) - (1 << 28)
# With the entries that we add, the table must fit the one page that kernels accept.
MAX_SEGMENTS = 64
MAX_SECTIONS = 0xFE00
MAX_SYMBOLS = MAX_RELOCATIONS = MAX_UNWIND_ENTRIES = 1 << 23


def check_tables(headers: Headers) -> None:
    dynamic = headers.dynamic
    tables = (section for section in headers.sections if section.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM))
    check(sum(table.size // SYMBOL.size for table in tables), MAX_SYMBOLS, "symbols")
    packed = headers.read(dynamic.get(elf.DT_RELR, 0), dynamic.get(elf.DT_RELRSZ, 0))
    listed = sum(size // RELA.size for _, size in headers.rela_tables())
    # A packed word stands for one slot, or for one with each bit but its lowest, so this errs on the high side.
    check(listed + int.from_bytes(packed).bit_count(), MAX_RELOCATIONS, "relocations")


def check_room(headers: Headers) -> None:
    """For a file that is still to be added to."""
    check(len(headers.programs), MAX_SEGMENTS, "program headers")
    check(len(headers.sections), MAX_SECTIONS, "sections")
    check((end_of(headers) - headers.loads[0].address) >> 20, MAX_SPAN >> 20, "MiB of addresses")


def end_of(headers: Headers) -> int:
    """The first address above the segments, and above the file if it were mapped whole."""
    first, last = headers.loads[0], headers.loads[-1]
    return max(last.address + last.size, first.address - first.offset + len(headers.data))


def check(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"has {count:,} {what}, past the limit of {limit:,}")
