"""A function's exception table (its LSDA), in the format that GCC, Clang and rustc share."""

from bisect import bisect_right
from dataclasses import dataclass

from vectbin.elf.headers import Headers
from vectbin.elf.unwind import encoding as dwarf
from vectbin.elf.unwind.encoding import Cursor, Pointer, corrupt, relative, uleb

_SMALLEST_SITE = 4


@dataclass(frozen=True)
class CallSite:
    start: int
    end: int
    pad: int | None
    action: int  # one more than an offset into the action table; zero for a cleanup


@dataclass(frozen=True)
class ExceptionTable:
    sites: tuple[CallSite, ...]
    actions: bytes  # these refer to types by index and to each other by distance, so they can move as they are
    types: tuple[Pointer, ...]  # from index 1 up
    specifications: bytes  # the lists of `throw(...)`

    def site_at(self, address: int) -> CallSite | None:
        index = bisect_right(self.sites, address, key=lambda site: site.start)
        return self.sites[index - 1] if index and address < self.sites[index - 1].end else None


def decode(headers: Headers, address: int, function: int, following: int) -> ExceptionTable:
    """`following` is the address of the file's next table."""
    cursor = Cursor.at(headers, address)
    encoding = cursor.byte()
    pad_base = function if encoding == dwarf.OMITTED else cursor.location(encoding)
    type_encoding, type_base = cursor.byte(), None
    if type_encoding != dwarf.OMITTED:
        type_base = cursor.uleb() + cursor.address
    encoding = cursor.byte()
    table = cursor.split(cursor.uleb())
    sites = []
    # Under basic-block sections, the parts of a function share one action table. Each part's call sites claim all the
    # bytes up to it, which are padding and the other parts' tables; a search for a call ends before it gets there.
    while not table.done and following - table.address >= _SMALLEST_SITE:
        start, size, pad = (table.number(encoding) for _ in range(3))
        sites.append(CallSite(function + start, function + start + size, pad_base + pad if pad else None, table.uleb()))

    # No table states its length: each ends with the last entry that something refers to.
    actions_end, filters = _follow_actions(headers, cursor.address, sites)
    actions = cursor.take(actions_end - cursor.address)
    if type_base is None:
        return ExceptionTable(tuple(sites), actions, (), b"")
    last_type, specifications_end = max(filters, default=0), type_base
    for selector in filters:
        if selector < 0:
            cursor = Cursor.at(headers, type_base - selector - 1)
            last_type = max([last_type, *iter(cursor.uleb, 0)])
            specifications_end = max(specifications_end, cursor.address)
    size = dwarf.size_of(type_encoding)
    if type_base - last_type * size < actions_end:
        raise corrupt(f"the exception table at {address:#x} names a type that it does not hold")
    types = (Cursor.at(headers, type_base - n * size).pointer(type_encoding) for n in range(1, last_type + 1))
    return ExceptionTable(tuple(sites), actions, tuple(types), headers.read(type_base, specifications_end - type_base))


def _follow_actions(headers: Headers, table: int, sites: list[CallSite]) -> tuple[int, set[int]]:
    """The end of the action table, and the type filters in it."""
    end, filters, seen = table, set(), set()
    pending = [table + site.action - 1 for site in sites if site.action]
    while pending:
        record = pending.pop()
        if record in seen:
            continue
        seen.add(record)
        cursor = Cursor.at(headers, record)
        filters.add(cursor.sleb())
        field, distance = cursor.address, cursor.sleb()
        end = max(end, cursor.address)
        if distance:
            pending.append(field + distance)
    return end, filters


def encode(table: ExceptionTable, address: int, function: int) -> bytes:
    """The table as it must be stored at `address`, for a function that starts at `function`."""
    # Pads are positive offsets from a base, which is the function unless the table names another.
    pad_base = min([function, *(site.pad - 1 for site in table.sites if site.pad is not None)])
    out = bytearray([dwarf.OMITTED])
    if pad_base != function:
        out = bytearray([dwarf.PC_RELATIVE | dwarf.SDATA4]) + relative(pad_base, address + 1)

    sites = b"".join(
        uleb(site.start - function)
        + uleb(site.end - site.start)
        + uleb(0 if site.pad is None else site.pad - pad_base)
        + uleb(site.action)
        for site in table.sites
    )
    body = bytes([dwarf.ULEB]) + uleb(len(sites)) + sites + table.actions
    if not table.types and not table.specifications:
        return bytes(out + bytes([dwarf.OMITTED]) + body)

    encoding = (table.types[0] if table.types else Pointer(0)).encoding
    out += bytes([encoding]) + uleb(len(body) + 4 * len(table.types)) + body
    for pointer in reversed(table.types):
        out += relative(pointer.address, address + len(out))
    return bytes(out + table.specifications)
