"""What the forms of a lookup take in a network of AVX2, in vector instructions, whose number is the limit there."""

PLACING = 2
"""Moving the bytes of a plane to their elements."""
_FINISHING = 10


def plane(entries: int, is_affine: bool) -> float:
    """Up to 16 lookups of a byte."""
    return 1 if entries <= 16 else 4 if is_affine else 2.5 * entries / 16


def rows(table: int, element: int, lookups: int) -> float:
    """Some lookups in one table. The sizes are in bytes."""
    passes = -(-lookups * element // 16)
    return passes * (_FINISHING + table / 32 * (1.25 if lookups == 1 else 2.5))
