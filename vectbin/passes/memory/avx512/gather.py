"""The rounds of gathers or scatters that cover a table. `stubs/avx512/gather.s` describes their lanes."""

from collections.abc import Callable

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import lanes, literal
from vectbin.codegen.inst import Operand

DWORDS = 16
"""In a line, and in a vector."""
MAX_TARGETS = DWORDS - 1
_UNROLLED = 4


def rounds(code: Builder, targets: Operand, count: int, lines: int, access: Callable[[], None], rest: int = 0) -> None:
    """Run `access` for each round, with the roles `index` and `hit` set. The role `last` must be set already.

    The vector register `targets` holds `count` of them. A lane with none points to dword `rest` of a line.
    """
    own, size = count - 1, DWORDS + 1 - count
    index, window, last = code.vectors("index", "window", "last")
    widths, step = lanes([DWORDS * size] * own + [DWORDS] * size), literal(DWORDS * size)

    def one(_: int) -> None:
        idle = literal(rest) if rest else ""
        code.macro("round_indices", index, code.mask("hit"), targets, window, widths, last, step, idle)
        access()

    code.put("vmovdqa32", window, lanes([0] * own + [DWORDS * line for line in range(size)]))
    code.repeat(-(-lines // size), _UNROLLED, one, {})


def gather_all(code: Builder, out: Operand) -> None:
    code.tags.add("gather")
    code.macro("gather_all", out, code.general("table"), code.vector("index"), code.mask("full"), literal(-1))


def scatter_all(code: Builder, values: Operand) -> None:
    code.tags.add("scatter")
    code.macro("scatter_all", values, code.general("table"), code.vector("index"), code.mask("full"), literal(-1))
