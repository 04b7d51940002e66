"""Values as XORs of rotated and masked dwords, which is all that shifts, masks, rotations and byte swaps can make.

A form maps a unit and a rotation to a mask of up to 64 bits. Where bit `i` of the mask is set, bit
`(i - rotation) % 32` of the unit is XORed into bit `i` of the value. Forms are never changed in place.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

Dword = tuple[Any, int]
"""A dword: something that has dwords, and which of them."""
Form = dict[tuple[Dword, int], int]

DWORD = 0xFFFF_FFFF
ONE: tuple[Dword, int] = ((None, 0), 0)
"""The key of the constant part."""


def constant(value: int) -> Form:
    return {ONE: value} if value else {}


def whole(owner: Hashable, width: int) -> Form:
    """The first `width` bits of something."""
    return {((owner, n), 0): (1 << width) - 1 & DWORD << 32 * n for n in range(-(-width // 32))}


def dword(owner: Hashable, number: int) -> Form:
    return {((owner, number), 0): DWORD}


def value_of(form: Form) -> int | None:
    """None unless it is a constant."""
    return form.get(ONE, 0) if len(form) == (ONE in form) else None


def owners(*forms: Form) -> Iterator[Any]:
    return iter(dict.fromkeys(owner for form in forms for (owner, _), _ in form if owner is not None))


def xor(*forms: Form) -> Form:
    total: Form = {}
    for form in forms:
        for key, mask in form.items():
            if rest := total.get(key, 0) ^ mask:
                total[key] = rest
            else:
                total.pop(key, None)
    return total


def masked(form: Form, by: int) -> Form:
    return {key: mask & by for key, mask in form.items() if mask & by}


def shifted(form: Form, left: int, width: int = 64) -> Form:
    """To the right if `left` is negative."""
    kept, result = (1 << width) - 1, {}
    for key, mask in form.items():
        if moved := (mask << left if left > 0 else mask >> -left) & kept:
            result[key if key == ONE else (key[0], (key[1] + left) % 32)] = moved
    return result


def rotated(form: Form, left: int) -> Form:
    """Of a dword."""
    return xor(shifted(form, left % 32, 32), shifted(form, left % 32 - 32))


def sign_extended(form: Form, width: int, to: int) -> Form:
    sign = masked(form, 1 << width - 1)
    return xor(form, *(shifted(sign, n + 1) for n in range(to - width if sign else 0)))


def only(form: Form, wanted: Callable[[Any], bool]) -> Form:
    """The part that comes from some owners. The constant's owner is None."""
    return {key: mask for key, mask in form.items() if wanted(key[0][0])}


def spread(bits: int, left: int) -> int:
    """A rotated dword, in both halves of a qword."""
    return ((bits << left | bits >> 32 - left) & DWORD) * (1 << 32 | 1)


def substituted(form: Form, meaning: Callable[[Dword], Form]) -> Form:
    """With each unit replaced by the form of a dword."""
    parts: list[Form] = []
    for key, mask in form.items():
        if key == ONE:
            parts.append({key: mask})
            continue
        unit, left = key
        for inner, bits in meaning(unit).items():
            if moved := spread(bits, left) & mask:
                parts.append({inner if inner == ONE else (inner[0], (inner[1] + left) % 32): moved})
    return xor(*parts)


def ones(form: Form, of_unit: Callable[[Dword], int] = lambda _: DWORD) -> int:
    """The bits that may be set."""
    return union(mask if key == ONE else mask & spread(of_unit(key[0]), key[1]) for key, mask in form.items())


def union(masks: Iterable[int]) -> int:
    total = 0
    for mask in masks:
        total |= mask
    return total
