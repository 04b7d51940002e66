"""The ways to harden that the benchmarks compare, as arguments of `vectbin.harden`."""

from typing import Any

ORIGINAL = "original"
VARIANTS: dict[str, dict[str, Any]] = {
    "auto": {"strategy": "auto", "batch": True},
    "packed": {"strategy": "packed", "batch": True},
    "gather": {"strategy": "gather", "batch": True},
    "packed, no batch": {"strategy": "packed", "batch": False},
    "gather, no batch": {"strategy": "gather", "batch": False},
}
"""The strategies of the avx512 target."""
OLDER: dict[str, dict[str, Any]] = {target: VARIANTS["auto"] | {"targets": [target]} for target in ("avx2", "sse2")}
