"""What the CPU under this process can run."""

from vectbin.cpu import name, supports

__all__ = ["has_avx512", "name"]


def has_avx512() -> bool:
    """Whether x86-64-v4 code runs here."""
    return supports("avx512")
