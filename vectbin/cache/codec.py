"""vectbin's own data as MessagePack.

Anything but a scalar is a list: the number of its class, and then its items, or its attributes' names and values.
The classes are the built-in containers and vectbin's own, whose objects are rebuilt without their constructors.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cached_property, partial
from itertools import chain
from types import MemberDescriptorType
from typing import Any, Generic, NamedTuple

import msgspec

_AGAIN = -1
"""In place of a class, for an object that has come before."""
_LARGEST = (1 << 63) - 1
_SCALARS = frozenset((bool, bytes, float, type(None)))
_BASES = (object, Generic, BaseException, Exception)
"""The only foreign ones that a class with attributes may have. Others may hold state that no attribute shows."""


class Unsupported(Exception):
    """The value holds something that is not plain data, such as a function."""


class _Form(NamedTuple):
    split: Callable[[Any], Iterable[Any]]
    join: Callable[[list[Any]], Any]


def encode(value: object) -> bytes:
    """An object that is held twice comes back as one. Raises Unsupported."""
    return _Encoder(is_canonical=False).encoded(value)


def digest(value: object) -> bytes:
    """It does not depend on which objects are shared, or on the order within a set. Raises Unsupported."""
    return hashlib.sha256(_Encoder(is_canonical=True).encoded(value)).digest()


def decode(data: bytes) -> Any:
    """Raises Unsupported, or whatever malformed data leads to."""
    names, tree = msgspec.msgpack.decode(data)
    joins, made = [_form(_class(*name)).join for name in names], list[Any]()

    def built(node: list[Any]) -> Any:
        if (number := node.pop(0)) == _AGAIN:
            return made[node[0]]
        made.append(value := joins[number]([built(x) if type(x) is list else x for x in node]))
        return value

    return built(tree)[0]


class _Encoder:
    def __init__(self, is_canonical: bool) -> None:
        self._is_canonical = is_canonical
        self._classes: dict[type, tuple[int, Callable[[Any], Iterable[Any]]]] = {}
        self._seen: dict[int, Sequence[Any]] = {}
        self._kept: list[object] = []
        """So that no identity is used again."""

    def encoded(self, value: object) -> bytes:
        try:
            tree = self._node((value,))
        except RecursionError:
            raise Unsupported("it holds itself") from None
        return msgspec.msgpack.encode([[(x.__module__, x.__qualname__) for x in self._classes], tree])

    def _node(self, value: object) -> Sequence[Any]:
        kind: type = type(value)
        if kind not in self._classes:
            self._classes[kind] = len(self._classes), _form(kind).split
        number, split = self._classes[kind]
        items = split(value)
        node: list[Any] = [number]
        earlier = self._seen.get
        for x in sorted(items, key=digest) if self._is_canonical and kind in (set, frozenset) else items:
            of = type(x)
            is_scalar = -_LARGEST <= x <= _LARGEST if of is int else x.isascii() if of is str else of in _SCALARS
            node.append(x if is_scalar else earlier(id(x)) or self._node(x))
        done = tuple(node)  # the collector of cycles stops visiting a tuple of scalars
        self._seen[id(value)] = done if self._is_canonical else (_AGAIN, len(self._kept))
        self._kept.append(value)
        return done


def _pairs(items: list[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(items[::2], items[1::2], strict=True)


_BUILT_IN: dict[type, _Form] = {
    **{kind: _Form(iter, kind) for kind in (tuple, list, set, frozenset)},
    dict: _Form(lambda x: chain.from_iterable(x.items()), lambda items: dict(_pairs(items))),
    range: _Form(lambda x: (x.start, x.stop, x.step), lambda items: range(*items)),
    int: _Form(
        lambda x: [x.to_bytes(x.bit_length() // 8 + 1, signed=True)], lambda items: int.from_bytes(*items, signed=True)
    ),
    str: _Form(lambda x: [x.encode(errors="surrogatepass")], lambda items: items[0].decode(errors="surrogatepass")),
}


def _class(module: str, name: str) -> type:
    """Nothing is imported for it."""
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not isinstance(kind, type):
        raise Unsupported(f"{module} has no class {name}")
    return kind


def _is_own(kind: type) -> bool:
    return kind.__module__.startswith("vectbin.")


def _form(kind: type) -> _Form:
    if kind in _BUILT_IN:
        return _BUILT_IN[kind]
    if not _is_own(kind):
        raise Unsupported(kind.__name__)
    if issubclass(kind, Enum):
        return _Form(lambda member: [member.name], lambda items: kind.__members__[items[0]])
    if issubclass(kind, tuple):
        # A class with objects that are told by identity finds them again itself.
        return _Form(iter, getattr(kind, "restored", partial(tuple.__new__, kind)))
    if not all(_is_own(base) or base in _BASES for base in kind.__mro__):
        raise Unsupported(kind.__name__)
    members = [pair for base in kind.__mro__ if _is_own(base) for pair in vars(base).items()]
    slots = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    slots += ["args"] * issubclass(kind, BaseException)
    derived = {name for name, member in members if isinstance(member, cached_property)}

    def attributes(value: object) -> list[object]:
        found = [
            x for name, held in getattr(value, "__dict__", {}).items() if name not in derived for x in (name, held)
        ]
        return found + [x for name in slots if hasattr(value, name) for x in (name, getattr(value, name))]

    return _Form(attributes, partial(_rebuilt, kind))


def _rebuilt(kind: Any, attributes: list[Any]) -> object:
    made = kind.__new__(kind)
    for name, value in _pairs(attributes):
        object.__setattr__(made, name, value)
    return made
