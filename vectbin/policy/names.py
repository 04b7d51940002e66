"""Look up the functions and variables that a policy names."""

from collections.abc import Sequence

from vectbin.cfg.find_main import find_main
from vectbin.elf.image import Image, Symbol
from vectbin.errors import InputError
from vectbin.policy.grammar import NamedGlobal
from vectbin.policy.model import Global
from vectbin.policy.suggest import near_symbols
from vectbin.support.demangle import readable

_MOST_ADDRESSES = 4


class Addresses:
    """Stands in for `Names` where the text has only addresses, which were checked when it was written."""

    def function(self, function: str | int) -> int:
        if isinstance(function, str):
            raise InputError("expected an address")
        return function

    def is_import(self, name: str) -> bool:
        return True

    def variable(self, named: NamedGlobal) -> Global:
        return Global(self.function(named.symbol), named.start, named.stop, named.path)


class Names:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._named = image.symbols_named

    def function(self, function: str | int) -> int:
        address = function if isinstance(function, int) else self._address_of(function)
        self._check_start(address)
        return address

    def is_import(self, name: str) -> bool:
        slots = self._image.relocations.values()
        return not self._named(name) and any(slot.symbol == name and slot.target is None for slot in slots)

    def variable(self, named: NamedGlobal) -> Global:
        address, size = (named.symbol, 0) if isinstance(named.symbol, int) else self._variable(named.symbol)
        stop = named.stop if named.path else named.stop or size
        if not stop and not named.path:
            raise InputError("the variable's size is not known; say where it ends, as in [0:32]")
        end = (named.path[0] or 0) + 8 if named.path else stop or 0
        if size and (end > size or (not named.path and named.start >= size)):
            raise InputError(f"'{named.symbol}' has only {size} bytes")
        segment = self._image.segment_at(address)
        if segment is None or address + end > segment.end:
            raise InputError(f"{address:#x} to {address + end:#x} is outside the file's data")
        if self._image.is_read_only(address, address + 1):
            raise InputError(f"{address:#x} is read-only, so it is the same in every run; name writable data")
        return Global(address, named.start, stop, named.path)

    def _variable(self, name: str) -> tuple[int, int]:
        symbols = [symbol for symbol in self._named(name) if not symbol.is_function]
        found = sorted({(s.address, s.size) for s in [s for s in symbols if s.exported] or symbols})
        if len(found) > 1:
            raise InputError(f"{len(found)} variables are named '{name}'; give an address: {_list([*dict(found)])}")
        if not found:
            hint = near_symbols(name, (symbol.name for symbol in self._image.symbols if not symbol.is_function))
            hint = hint or "; give one that has no symbol by its 0x address"
            raise InputError(f"{self._image.path.name} has no variable named '{name}'{hint}")
        return found[0]

    def _address_of(self, name: str) -> int:
        if name == "main" and (main := find_main(self._image)):
            return main
        if not self._named(name):
            raise InputError(self._why_unknown(name))
        symbols = [symbol for symbol in self._named(name) if symbol.is_function or self._is_label(symbol)]
        if not symbols:
            raise InputError(f"'{name}' is data, not a function")
        # A caller outside the file can only mean the export, whatever static functions share its name.
        symbols = [symbol for symbol in symbols if symbol.exported] or symbols
        if any(symbol.is_ifunc for symbol in symbols):
            # Its address is the resolver's, which would be found clean while the real code went unseen.
            raise InputError(f"'{name}' is an IFUNC, chosen at load time; give the address of each implementation")
        addresses = sorted({symbol.address for symbol in symbols})
        if len(addresses) > 1:
            if len(forms := sorted({readable(symbol.name) for symbol in symbols})) == len(addresses):
                listed = " or ".join(f"'{form}'" for form in forms[:_MOST_ADDRESSES])
                raise InputError(f"{len(addresses)} functions are named '{name}'; choose one, such as {listed}")
            raise InputError(f"{len(addresses)} functions are named '{name}'; give an address: {_list(addresses)}")
        return addresses[0]

    def _is_label(self, symbol: Symbol) -> bool:
        """Hand-written assembly often gives a routine neither a type nor a size."""
        return symbol.size == 0 and self._image.in_code(symbol.address)

    def _why_unknown(self, name: str) -> str:
        file = self._image.path.name
        if self.is_import(name):
            return f"{file} only imports '{name}'; run vectbin on the library that defines it"
        known = (symbol.name for symbol in self._image.symbols if symbol.is_function)
        hint = near_symbols(name, known) or "; give a function that has no symbol by its 0x address"
        return f"{file} has no function named '{name}'{hint}"

    def _check_start(self, address: int) -> None:
        if not self._image.in_code(address):
            raise InputError(f"{address:#x} is outside the file's code; give the address as objdump shows it")
        if any(symbol.address == address and symbol.is_function for symbol in self._image.symbols):
            return
        # Decoding from the middle of an instruction would analyse, and patch, code that does not exist.
        for symbol in self._image.symbols:
            if symbol.address <= address < symbol.address + symbol.size:
                kind = "function" if symbol.is_function else "data object"
                raise InputError(f"{address:#x} is inside the {kind} '{symbol.name}' at {symbol.address:#x}")


def _list(addresses: Sequence[int]) -> str:
    more = ", ..." if len(addresses) > _MOST_ADDRESSES else ""
    return ", ".join(map(hex, addresses[:_MOST_ADDRESSES])) + more
