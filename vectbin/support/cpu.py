"""What the CPU under this process is, and what it can run."""

from pathlib import Path
from typing import Literal

TargetName = Literal["avx512", "avx2", "sse2"]

_NEEDS: dict[TargetName, frozenset[str]] = {
    "avx512": frozenset({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}),
    "avx2": frozenset({"avx2"}),
    "sse2": frozenset(),
}


def supports(target: TargetName) -> bool:
    """The kernel lists a flag only if it also saves the registers."""
    return _NEEDS[target].issubset(_cpuinfo("flags").split())


def has_gfni() -> bool:
    return "gfni" in _cpuinfo("flags").split()


def vector_bytes() -> int:
    """The size of the widest vector register."""
    flags = _cpuinfo("flags").split()
    return 64 if "avx512f" in flags else 32 if "avx" in flags else 16


def name() -> str:
    """The brand string, with the family and model that a hypervisor's vague brand would hide."""
    if brand := _cpuinfo("model name"):
        return f"{brand} (family {_cpuinfo('cpu family')}, model {_cpuinfo('model')})"
    return "an unknown CPU"


def _cpuinfo(field: str) -> str:
    try:
        text = Path("/proc/cpuinfo").read_text(errors="replace")
    except OSError:
        return ""
    for line in text.splitlines():
        key, _, value = line.partition(":")
        if key.strip() == field:
            return value.strip()
    return ""
