"""What the rules write replacements with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple

from vectbin.codegen.builder import Builder
from vectbin.codegen.constants import lanes, literal
from vectbin.codegen.inst import RCX, Inst, Operand, as_operands, virtual
from vectbin.options import Channels
from vectbin.postlink import doit

VectorEncoding = Literal["legacy", "vex", "evex"]
_EVEX_NAMES = {
    "movdqa": "movdqa64",
    "movdqu": "movdqu64",
    **{f"p{op}": f"p{op}d" for op in ("and", "andn", "or", "xor")},
}


class LoweringJob(NamedTuple):
    """An instruction to replace, and what is known around it."""

    inst: Inst
    wanted: int = 0
    """The flags that it sets and that are read later, as iced numbers them."""
    kept: int = 0
    """The flags that it leaves alone and that are read later."""
    unlisted: bool = True
    """Whether it reads a secret, as far as the DOIT list goes."""
    secret: tuple[bool, bool] = (True, True)
    """The same for the left and right operands of its computation."""
    silent: bool = True
    """The same for what it stores and what that overwrites."""
    spare: frozenset[int] = frozenset()
    """General registers that it only reads, once, and that nothing reads later."""
    narrow: frozenset[int] = frozenset()
    """General registers whose upper halves are zero."""
    crowded: bool = False
    """Whether a general scratch register would have to be borrowed."""


class RuleBuilder(Builder):
    def __init__(
        self,
        channels: Channels,
        lower: Callable[["RuleBuilder", LoweringJob], None],
        encoding: VectorEncoding = "legacy",
        has_avx2: bool = False,
    ) -> None:
        """The `encoding` is the widest that vector instructions may use."""
        super().__init__()
        self.channels, self.encoding, self.has_avx2 = channels, encoding, has_avx2
        self.lower = partial(lower, self)
        self._blinding = False

    def allows(self, name: str) -> bool:
        return self.channels.doit is None or name in doit.mnemonics(self.channels.doit)

    def add(self, *insts: Inst) -> None:
        super().add(*(inst._replace(blinding=True) if self._blinding else inst for inst in insts))

    def do(self, name: str, *operands: Operand | int, wanted: int = 0, silent: bool = True) -> None:
        """Add an instruction, or its replacement if a channel needs one. Flags other than `wanted` are lost."""
        self.lower(LoweringJob(Inst(name, as_operands(operands)), wanted, silent=silent))

    @contextmanager
    def blinding(self) -> Iterator[None]:
        before, self._blinding = self._blinding, True
        yield
        self._blinding = before

    def scratch(self, width: int = 64) -> Operand:
        """A general register, or from 128 bits on a vector register."""
        allowed = (1 << (32 if self.encoding == "evex" else 16)) - 1
        return (virtual("general") if width <= 64 else virtual("vector", allowed)).at(width)

    def number(self, value: int, width: int = 32) -> Operand:
        """In a general register. Unlike `xor`, this leaves the flags alone."""
        held = self.scratch(width)
        self.put("mov", held, value)
        return held

    def constant(self, value: int, width: int) -> Operand:
        return literal(value % (1 << width), 8).at(width)

    def lanes(self, value: int, lane: int, width: int) -> Operand:
        return lanes([value] * (512 // lane), lane // 8).at(width)

    def copy(self, source: Operand, width: int = 0, spare: frozenset[int] = frozenset()) -> Operand:
        """A general register with the same value that may be changed. Only a number needs a `width`.

        Above a byte or a word that it copies, it holds zeros.
        """
        if source.kind == "general" and source.number in spare:
            return source
        if source.kind == "number":
            return self.number(source.number, width)
        held = self.scratch(source.width)
        self.fetch(held, source)
        return held

    def loaded(self, source: Operand) -> Operand:
        """The same value in a register, so that memory is read only once."""
        if source.kind != "memory":
            return source
        if source.width <= 64:
            return self.copy(source)
        held = self.scratch(source.width)
        self.sse("movdqu", held, source)
        return held

    def shift(self, name: str, value: Operand, count: Operand) -> None:
        """Shift a scratch register by any register."""
        saved = self.copy(RCX)
        self.put("mov", RCX.at(32), count.at(32))
        self.do(name, value, RCX.at(8))
        self.put("mov", RCX, saved)

    def sse(self, name: str, *operands: Operand | int) -> None:
        """An instruction by its SSE name, whose SSE form has the same operands."""
        if self.encoding == "evex":
            name = _EVEX_NAMES.get(name, name)
        self.put(name if self.encoding == "legacy" else f"v{name}", *operands)

    def binary(self, name: str, left: Operand, right: Operand | int, into: Operand | None = None) -> Operand:
        """A vector instruction with two sources. `into` is a new register unless given, and is not `right`."""
        into = into or self.scratch(left.width)
        if self.encoding != "legacy":
            self.sse(name, into, left, right)
            return into
        if into != left:
            self.put("movdqa", into, left)
        self.put(name, into, right)
        return into

    def update(self, name: str, value: Operand, right: Operand | int) -> Operand:
        return self.binary(name, value, right, value)
