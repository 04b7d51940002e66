"""What the CPU under this process can run."""

from pathlib import Path

_X86_64_V4 = frozenset({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"})


def has_avx512() -> bool:
    """Whether x86-64-v4 code runs here. The kernel lists a flag only if it also saves the registers."""
    return _X86_64_V4.issubset(_cpuinfo("flags").split())


def name() -> str:
    """The brand string, with the family and model that a hypervisor's vague brand would hide."""
    return f"{_cpuinfo('model name')} (family {_cpuinfo('cpu family')}, model {_cpuinfo('model')})"


def _cpuinfo(field: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == field:
            return value.strip()
    return ""
