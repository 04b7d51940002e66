"""Check a request against the input file, and turn its names into addresses."""

from collections import defaultdict
from collections.abc import Sequence

from vectbin.elf.image import Image, Symbol
from vectbin.errors import InputError
from vectbin.policy.grammar import NamedArgument
from vectbin.policy.model import Argument, Policy
from vectbin.policy.request import Entry, Request, blame
from vectbin.policy.suggest import did_you_mean

_MOST_ADDRESSES = 4


def resolve(request: Request, image: Image) -> Policy:
    functions = _Functions(image)

    def argument(entry: Entry[NamedArgument]) -> Argument:
        named = entry.value
        address = functions.find(named.function, entry.origin)
        return Argument(address, named.index, named.pointee, named.start, named.stop)

    policy = Policy(
        inferred=tuple(dict.fromkeys(functions.find(entry.value, entry.origin) for entry in request.functions)),
        secrets=tuple(dict.fromkeys(map(argument, request.secrets))),
        public=tuple(dict.fromkeys(map(argument, request.public))),
        tables=tuple(dict.fromkeys(entry.value for entry in request.tables)),
        loops=tuple(dict.fromkeys(entry.value for entry in request.loops)),
    )
    for loop in request.loops:
        if dict(policy.loops)[loop.value[0]] != loop.value[1]:
            raise InputError(f"{loop.origin}: that loop is given two different bounds")
    for table in request.tables:
        if dict(policy.tables)[table.value[0]] != table.value[1]:
            raise InputError(f"{table.origin}: that load is given two different sizes")
    if not policy.whole_file:
        entry_points = {*policy.inferred, *(secret.function for secret in policy.secrets)}
        for entry in request.public:
            if argument(entry).function not in entry_points:
                raise InputError(
                    f"{entry.origin}: that function is not an entry point; name it under 'functions' or 'secret' too"
                )
    return policy


class _Functions:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._by_name: dict[str, list[Symbol]] = defaultdict(list)
        for symbol in image.symbols:
            self._by_name[symbol.name].append(symbol)

    def find(self, function: str | int, origin: str) -> int:
        with blame(origin):
            address = function if isinstance(function, int) else self._address_of(function)
            self._check_start(address)
            return address

    def _address_of(self, name: str) -> int:
        if name not in self._by_name:
            raise InputError(self._why_unknown(name))
        symbols = [symbol for symbol in self._by_name[name] if symbol.is_function or self._is_label(symbol)]
        if not symbols:
            raise InputError(f"'{name}' is data, not a function")
        # A caller outside the file can only mean the export, whatever static functions share its name.
        symbols = [symbol for symbol in symbols if symbol.exported] or symbols
        if any(symbol.is_ifunc for symbol in symbols):
            # Its address is the resolver's, which would be found clean while the real code went unseen.
            raise InputError(f"'{name}' is an IFUNC, chosen at load time; give the address of each implementation")
        addresses = sorted({symbol.address for symbol in symbols})
        if len(addresses) > 1:
            raise InputError(f"{len(addresses)} functions are named '{name}'; give an address: {_list(addresses)}")
        return addresses[0]

    def _is_label(self, symbol: Symbol) -> bool:
        """Hand-written assembly often gives a routine neither a type nor a size."""
        return symbol.size == 0 and self._is_code(symbol.address)

    def _is_code(self, address: int) -> bool:
        return any(start <= address < end for start, end in self._image.code_ranges)

    def _why_unknown(self, name: str) -> str:
        file = self._image.path.name
        if any(relocation.symbol == name for relocation in self._image.relocations.values()):
            return f"{file} only imports '{name}'; run vectbin on the library that defines it"
        known = (known for known, symbols in self._by_name.items() if any(symbol.is_function for symbol in symbols))
        hint = did_you_mean(name, known) or "; give a function that has no symbol by its 0x address"
        return f"{file} has no function named '{name}'{hint}"

    def _check_start(self, address: int) -> None:
        if not self._is_code(address):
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
