import pytest

import vectbin
from tests.support.objects import Case, in_c

WIDE = pytest.param("gcc -O2", "avx512", marks=pytest.mark.emulator_sample)


def calling(calls):
    """Each case calls a function of its own name, so that the compiler knows nothing of the lengths."""
    return {name: Case(f"return 1 + {name}({call});", 704, declared=False) for name, call in calls.items()}


def hardened(folder, cases, source, build, target, **options):
    """The original, and the report."""
    original = in_c(folder, cases, build, "#define APART __attribute__((noinline))\n" + source)
    secrets = [f"f_{name}:{place}" for name in cases for place in ("arg0[:]", "arg1[:]", "arg2")]
    secrets += [f"{name}:arg5" for name in cases if name != "seventh"]  # an entry point gets no ranges from its callers
    return original, vectbin.harden(original, folder / "hardened.so", secrets=secrets, targets=[target], **options)
