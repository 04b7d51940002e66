"""Tables of small functions over two objects, a secret and a public number, which `objects.c` runs and traces."""

from typing import NamedTuple

import vectbin
from tests.support import build
from tests.support.policies import owning
from tests.support.run import run_native
from tests.support.traced import traced_program


class Case(NamedTuple):
    """In C, a body with the objects `a` and `b`, the secret `s` and the public `p`. These are rdi, rsi, rdx and rcx."""

    body: str
    a: int = 64
    b: int = 64
    declared: bool = True


def as_cases(table):
    """A bare body stands for a case with the default objects."""
    return {name: case if isinstance(case, Case) else Case(case) for name, case in table.items()}


def build_driver(folder, traces=5):
    return traced_program(folder, __file__, "objects.c", f"-DTRACES={traces}")


def in_c(folder, cases, build_words="gcc -O2", prologue=""):
    header = "long f_{}(uint8_t *a, uint8_t *b, uint64_t s, uint64_t p) {{ {} return 0; }}\n"
    compiler, *flags = build_words.split()
    source = "".join(f"#include <{name}.h>\n" for name in ("stdint", "stdlib", "string")) + prologue + "\n"
    source += "".join(header.format(name, case.body) for name, case in cases.items())
    return build.shared_library(folder / "libcases.so", source, compiler=compiler, flags=flags)


def in_assembly(folder, cases, start=""):
    source = "".join(build.asm_function(f"f_{name}", start + case.body) for name, case in cases.items())
    return build.shared_library(folder / "libcases.so", source, language="asm", flags=["-Wl,-z,now"])


def harden(original, cases, secrets=(), policy=None, **options):
    """Into `hardened.so` beside it. `policy` is a line of a policy file."""
    secrets, file = list(secrets), original.with_name("policy.toml")
    for name, case in cases.items():
        extents = (f"0:{size}" if case.declared else ":" for size in (case.a, case.b))
        secrets += [f"f_{name}:arg{n}[{extent}]" for n, extent in enumerate(extents)]
        secrets += [f"f_{name}:arg2", f"f_{name}:arg6"]
    file.write_text(f"version = 1\n{policy or ''}\n")
    return vectbin.harden(original, original.with_name("hardened.so"), **owning(secrets), policy=file, **options)


def failures(driver, original, cases, predicated=False, hardened="hardened.so", run=run_native):
    words = (f"f_{name}:{case.a}:{case.b}:{predicated:d}" for name, case in cases.items())
    libraries = [original, original.with_name(hardened)]
    result = run([driver, *libraries, *words], files=libraries)
    assert (result.returncode, result.stderr, result.stdout.count("\n")) == (0, "", len(cases))
    return [line for line in result.stdout.splitlines() if not line.endswith(" ok")]


def remaining(report):
    return [(site.function, site.instruction, site.reason) for site in report.remaining]
