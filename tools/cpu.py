"""What the CPU under this process can run."""

import os

from vectbin.support.cpu import name, supports

__all__ = ["has_avx512", "name"]


def has_avx512() -> bool:
    """Whether x86-64-v4 code runs here. `WITHOUT_AVX512=1` says no, to try what the tests do on such a CPU."""
    return supports("avx512") and not os.environ.get("WITHOUT_AVX512")
