"""Read-only data. An operand carries its bytes, and emission stores those that the laid-out code uses, each once."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b

from vectbin.codegen.inst import Operand
from vectbin.ir.x86 import LINE


@lru_cache(maxsize=4096)
def data(contents: bytes) -> Operand:
    """Its address. It is padded to whole lines unless it is one number."""
    contents += bytes(-len(contents) % LINE if len(contents) > 8 else 0)
    name = blake2b(contents, digest_size=12).hexdigest()
    return Operand("memory", symbol=f"rip+.Ldata_{name}", constant=contents)


def literal(value: int, size: int = 4) -> Operand:
    return data((value % (1 << 8 * size)).to_bytes(size, "little"))


def lanes(values: Iterable[int], size: int = 4) -> Operand:
    """At least a line, with zeros after the values."""
    contents = b"".join((value % (1 << 8 * size)).to_bytes(size, "little") for value in values)
    return data(contents.ljust(LINE, b"\0"))


def pool(constants: Mapping[str, bytes]) -> Iterator[str]:
    """Assembly for the data of some operands, by their symbols. It must start on a line."""
    # Longest first, so that every item is aligned without padding.
    for symbol, contents in sorted(constants.items(), key=lambda item: -len(item[1])):
        yield f"{symbol.removeprefix('rip+')}:"
        yield from (".byte " + ",".join(map(str, contents[at : at + LINE])) for at in range(0, len(contents), LINE))
