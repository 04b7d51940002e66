"""What each lane of a batch fetches."""

from dataclasses import dataclass

from vectbin.ir.x86 import LINE
from vectbin.passes.memory.vectorize import xor_forms
from vectbin.passes.memory.vectorize.candidates import Candidate
from vectbin.passes.memory.vectorize.carriers import Planes
from vectbin.passes.memory.vectorize.words import Element
from vectbin.passes.memory.vectorize.xor_forms import Form


@dataclass
class LookupLane:
    """It fetches one dword of an element."""

    element: Element
    dword: int
    left: int
    """How far the dword is then rotated."""
    used: int
    host: Candidate
    """The lookup whose table is swept for it, if that is done in place. Interleaved tables have one host."""

    @property
    def candidate(self) -> Candidate:
        return self.element.candidate

    @property
    def is_narrow(self) -> bool:
        return self.candidate.stride < 4

    def offset(self, entry: Form) -> Form:
        """Its place in the host's table: a dword, or a byte if entries are smaller."""
        scale = self.candidate.stride if self.is_narrow else self.candidate.stride // 4
        skew = self.candidate.lookup.reach.start.constant - self.host.lookup.reach.start.constant
        return xor_forms.xor(
            xor_forms.shifted(entry, scale.bit_length() - 1), xor_forms.constant(skew // 4 + self.dword)
        )

    @property
    def offset_bits(self) -> int:
        """Those that a sweep in place looks at."""
        return (1 << (self.host.lines * LINE // (1 if self.is_narrow else 4) - 1).bit_length()) - 1

    @property
    def entry_bits(self) -> int:
        return (1 << self.candidate.bits) - 1

    @property
    def table(self) -> Planes:
        """A byte that is used at all is kept whole, so that equal planes stay equal."""
        planes = self.candidate.planes[4 * self.dword : 4 * self.dword + 4]
        return tuple(plane if self.used >> 8 * n & 0xFF else bytes(len(plane)) for n, plane in enumerate(planes))
