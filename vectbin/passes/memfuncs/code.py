"""The code of a stand-in: stage a source on the stack, shift it into place, then blend or compare under masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from vectbin.analysis.domain.intervals import Range
from vectbin.codegen.constant_pool import Pool
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.codegen.stub import ANY_GENERAL, MAX_STACK, Assignment, Bank, Virtual
from vectbin.ir.registers import RAX, RCX, RED_ZONE, bits, general_name
from vectbin.passes.memfuncs.windows import Window

Action = Literal["move", "fill", "compare"]
Step = Callable[[str, int], list[str]]
"""The code for some bytes, given their offset and their number."""

COUNT_SLOT, FLAGS_SLOT = "rsp+32", "rsp+40"
"""Two qwords that are left to the code around this."""
_START, _END, _BUFFERS = "rsp", "rsp+16", 48
_UNROLLED_WORDS = 12
_SWAP_BYTES = 32
_SIZES = {8: "qword", 4: "dword", 2: "word", 1: "byte"}


@dataclass(frozen=True)
class Job:
    action: Action
    count: int
    """The register with the number of elements."""
    element: int = 1
    value: int | None = None
    """For a fill, the register with the element, or None for zero."""
    limit: int | None = None
    """A register with the most bytes that are allowed."""


class BlockCode:
    """`windows` are the destination and the source, or the two sides of a comparison. It changes none of its inputs."""

    def __init__(self, job: Job, windows: Sequence[Window], length: Range, pool: Pool) -> None:
        self.job, self.windows, self.length, self.pool = job, windows, length, pool
        roles = ["first", "second", "index", "mask", "word"] + ["left", "difference"] * (job.action == "compare")
        first, last = windows[0], windows[-1]
        allowed = ANY_GENERAL & ~(bits((RAX, RCX)) * first.shared)
        self.scratch = {role: Virtual(Bank.GENERAL, allowed) for role in roles + ["length"] * (job.element > 1)}
        self._buffers: dict[int, int] = {}
        """Where each window that is staged lies on the stack."""
        self.stack = _BUFFERS + _SWAP_BYTES * first.shared
        if job.action == "compare":
            self._size = min(first.size, last.size, length.high)
            for number, window in enumerate(windows):
                self._reserve(number, window.size + window.span if window.span else 0)
        else:
            self._size = last.size if first.direct else min(first.size, first.span + last.size)
            if job.action != "fill" and any(window.span or window.direct for window in windows):
                self._reserve(1, last.size + 2 * first.span + last.span + 1)
        if self.stack + RED_ZONE > MAX_STACK:
            raise Refusal(Reason.BLOCK_STACK, size=MAX_STACK // 1024)

    def _reserve(self, number: int, size: int) -> None:
        if size:
            self._buffers[number] = self.stack
            self.stack += size + -size % 8 + 8

    def render(self, assigned: Assignment) -> list[str]:
        """A comparison leaves its result in the scratch register `left`."""
        lines = [f"lea {{length}}, [{general_name(self.job.count)}*{self.job.element}]"] * (self.job.element > 1)
        for role, window in zip(("first", "second"), self.windows, strict=False):
            pointer = general_name(window.pointer)
            if window.base:
                lines += window.base.compute(assigned, self.scratch[role], self.scratch["word"])
            else:
                lines.append(f"mov {{{role}}}, {pointer}")
            if window.guarded:
                lines.append(f"block_outside {{word}}, {pointer}, {{length}}, {{{role}}}, {window.size}, {{mask}}")
                lines.append("block_trap {word}, {predicate}")
        if self.job.limit is not None:
            lines += [f"cmp {general_name(self.job.limit)}, {{length}}", "sbb {word}, {word}"]
            lines.append("block_trap {word}, {predicate}")
        lines += self._compare() if self.job.action == "compare" else self._write(assigned.predicate is not None)
        lines += self._over(self.stack - _BUFFERS, lambda at, _: [f"mov qword ptr [rsp+{at}+{_BUFFERS}], 0"])
        lines += [f"mov qword ptr [rsp+{at}], 0" for at in range(0, 32, 8) if any("block_edge" in x for x in lines)]

        names = {"length": general_name(self.job.count), "predicate": assigned.predicate or ""}
        names |= {role: assigned.name(virtual) for role, virtual in self.scratch.items()}
        names |= {f"word{size}": assigned.name(self.scratch["word"], 8 * size) for size in _SIZES}
        return [line.format_map(names) for line in lines]

    def _write(self, predicated: bool) -> list[str]:
        target = self.windows[0]
        source = f"rsp+{self._buffers[1]}" if self._buffers else "{second}"
        lines = self._pattern() if self.job.action == "fill" else self._stage(1, target) if self._buffers else []
        if target.direct:
            return lines + self._over_length(self._size, _copier("{first}", source))

        def blend(at: str, size: int) -> list[str]:
            fetch = "mov {word}, {second}" if self.job.action == "fill" else _load(f"{source}+{at}", size)
            if target.shared:
                return [fetch, f"block_swap {{first}}+{at}, {size}, {{word}}, {{mask}}, rsp+{_BUFFERS}"]
            return [fetch, f"block_blend {{first}}+{at}, {_SIZES[size]}, {{word}}, {{word{size}}}, {{mask}}"]

        if self.length.exact and not target.span:
            return [*lines, f"mov {{mask}}, {'[{predicate}]' if predicated else -1}", *self._either_way(blend)]
        lines += ["mov {index}, {length}", *["and {index}, [{predicate}]"] * predicated]
        if target.span:
            lines += [*self._offset("mask", 0), "add {index}, {mask}", f"block_edge {_START}, {{mask}}, {{word}}"]
        lines.append(f"block_edge {_END}, {{index}}, {{word}}")
        return lines + self._either_way(self._masked(blend, from_start=bool(target.span)))

    def _either_way(self, step: Step) -> list[str]:
        """A source that is not staged must be read from its end if the destination starts within it."""
        forwards = self._over(self._size, step)
        if self.job.action == "fill" or self._buffers:
            return forwards
        test = ["mov {index}, {first}", "sub {index}, {second}", f"cmp {{index}}, {self._size}", "jb 3f"]
        return [*test, *forwards, "jmp 4f", "3:", *self._over(self._size, step, backwards=True), "4:"]

    def _compare(self) -> list[str]:
        lines = [line for number in self._buffers for line in self._stage(number, None)]
        roles = enumerate(("{first}", "{second}"))
        left, right = (f"rsp+{self._buffers[n]}" if n in self._buffers else role for n, role in roles)
        direct = any(window.direct for window in self.windows)
        mask = "" if direct or self.length.exact else "{mask}"

        def compare(at: str, size: int) -> list[str]:
            rest = f"{{word}}, {{word{size}}}, {{left}}, {{difference}}, {mask}"
            return [_load(f"{left}+{at}", size), f"block_compare {right}+{at}, {_SIZES[size]}, {rest}"]

        lines += ["mov {left}, 0", "mov {difference}, 0"]
        if mask:
            lines += ["mov {index}, {length}", f"block_edge {_END}, {{index}}, {{word}}"]
            lines += self._over(self._size, self._masked(compare, from_start=False))
        else:
            lines += self._over_length(self._size, compare)
        return [*lines, "block_verdict {left}, {difference}, {word}, {mask}"]

    def _pattern(self) -> list[str]:
        value, size = self.job.value, self.job.element
        if value is None:
            return ["mov {second}, 0"]
        spread = self.pool.number(((1 << 64) - 1) // ((1 << 8 * size) - 1), 8)
        return [_fetch(general_name(value, 8 * size), size), f"imul {{word}}, [{spread}]", "mov {second}, {word}"]

    def _offset(self, into: str, number: int) -> list[str]:
        start = ("{first}", "{second}")[number]
        return [f"mov {{{into}}}, {general_name(self.windows[number].pointer)}", f"sub {{{into}}}, {start}"]

    def _stage(self, number: int, target: Window | None) -> list[str]:
        """Leave a window's block in its buffer, at the offset that it has in `target`, or else at the start."""
        window, buffer, margin = self.windows[number], self._buffers[number], target.span if target else 0
        copier = _copier(f"rsp+{buffer + margin}", ("{first}", "{second}")[number])
        lines = (self._over_length if window.direct else self._over)(window.size, copier)
        lines += self._offset("mask", number)
        if margin:
            lines += [*self._offset("word", 0), f"add {{mask}}, {margin}", "sub {mask}, {word}"]
        for bit in reversed(range((margin + window.span).bit_length())):
            # Later rounds bring bytes from less than this round's distance further on.
            needed = min(self._size + (1 << bit) - 1, margin + window.size)
            lines += self._over(needed + -needed % 8, _shifter(buffer, 1 << bit))
        return lines

    def _over(self, size: int, step: Step, backwards: bool = False) -> list[str]:
        whole = size - size % 8
        if whole <= 8 * (1 if self.windows[0].shared else _UNROLLED_WORDS):
            parts = [step(str(at), 8) for at in range(0, whole, 8)]
        elif backwards:
            parts = [
                [f"mov {{index}}, {whole}", "6:", "sub {index}, 8", *step("{index}", 8), "cmp {index}, 0", "ja 6b"]
            ]
        else:
            parts = [
                ["mov {index}, 0", "6:", *step("{index}", 8), "add {index}, 8", f"cmp {{index}}, {whole}", "jb 6b"]
            ]
        parts += [step(str(size - size % (2 * piece)), piece) for piece in (4, 2, 1) if size & piece]
        return [line for part in (reversed(parts) if backwards else parts) for line in part]

    def _over_length(self, most: int, step: Step) -> list[str]:
        """Exactly the block's bytes, whose number is public."""
        if self.length.exact:
            return self._over(min(self.length.low, most), step)
        lines = ["mov {mask}, {length}", "mov {index}, 0"]
        if most <= MAX_STACK:  # it changes nothing, but lets the second scan see that a buffer is not overrun
            lines += [f"mov {{word}}, {most}", "cmp {mask}, {word}", "cmova {mask}, {word}"]
        for size in (8, 1):
            lines += ["jmp 5f", "6:", *step("{index}", size), f"add {{index}}, {size}", "5:"]
            lines += [f"lea {{word}}, [{{index}}+{size}]", "cmp {word}, {mask}", "jbe 6b"]
        return lines

    def _masked(self, step: Step, from_start: bool) -> Step:
        constants = f"{self.pool.number(0, 8)}, {self.pool.number(-1, 8)}"

        def masked(at: str, size: int) -> list[str]:
            skipped = 0 if size == 8 else int(at) % 8
            word = str(int(at) - skipped) if skipped else at
            lines = [f"block_below {{mask}}, {_END}, {word}, {constants}"]
            lines += [f"block_below {{word}}, {_START}, {word}, {constants}", "xor {mask}, {word}"] * from_start
            return [*lines, *[f"shr {{mask}}, {8 * skipped}"] * bool(skipped), *step(at, size)]

        return masked


def _fetch(operand: str, size: int) -> str:
    return f"{'movzx' if size < 4 else 'mov'} {{word{max(size, 4)}}}, {operand}"


def _load(address: str, size: int) -> str:
    return _fetch(f"{_SIZES[size]} ptr [{address}]", size)


def _copier(target: str, source: str) -> Step:
    return lambda at, size: [_load(f"{source}+{at}", size), f"mov [{target}+{at}], {{word{size}}}"]


def _shifter(buffer: int, distance: int) -> Step:
    return lambda at, _: [f"block_shift rsp+{at}+{buffer}, {{mask}}, {distance}, {{word}}"]
