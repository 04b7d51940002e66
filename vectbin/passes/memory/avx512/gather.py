"""The rounds of gathers or scatters that cover a table. `stubs/avx512/gather.s` describes their lanes."""

from collections.abc import Callable

from vectbin.codegen.builder import Roles
from vectbin.codegen.constant_pool import Pool

DWORDS = 16
"""In a line, and in a vector."""
MAX_TARGETS = DWORDS - 1
_UNROLLED = 4


def round_count(lines: int, targets: int) -> int:
    return -(-lines // (DWORDS + 1 - targets))


def rounds(
    roles: Roles, pool: Pool, targets: int, count: int, lines: int, access: Callable[[], list[str]], rest: int = 0
) -> list[str]:
    """Run `access` for each round, with the roles `index` and `hit` set. The role `last` must be set already.

    The vector register `targets` holds `count` of them. A lane with none points to dword `rest` of a line.
    """
    own, window = count - 1, DWORDS + 1 - count
    starts = pool.lanes([0] * own + [DWORDS * line for line in range(window)])
    widths = pool.lanes([DWORDS * window] * own + [DWORDS] * window)
    indices = (
        f"round_indices {roles.vector('index')}, {roles.mask('hit')}, {targets}, {roles.vector('window')}, {widths}, "
        f"{roles.vector('last')}, {pool.number(DWORDS * window)}, {pool.number(rest) if rest else ''}"
    )
    swept = roles.repeat(round_count(lines, count), _UNROLLED, lambda _: [indices, *access()], {})
    return [f"vmovdqa32 zmm{roles.vector('window')}, zmmword ptr [{starts}]", *swept]


def whole(roles: Roles, pool: Pool, table: str) -> str:
    """The last arguments of `gather_all` and `scatter_all`."""
    return f"{table}, {roles.vector('index')}, {roles.mask('full')}, {pool.number(-1)}"
