"""What a run of the benchmark measured, and the targets that it is held to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tools.benchmark.bench import ORIGINAL, Timing
from tools.benchmark.limit import Limit


@dataclass(frozen=True)
class Cipher:
    library: str
    name: str
    timings: Mapping[str, Timing]
    """The original's, and that of each variant that left no site."""
    added_bytes: Mapping[str, int]
    limit: Limit | None
    """None for a cipher with secret stores, which the targets leave out."""

    def ratio(self, variant: str) -> float | None:
        return self.timings[variant].best / self.timings[ORIGINAL].best if variant in self.timings else None


@dataclass(frozen=True)
class Rivalry:
    """One library's two ways to do the same work."""

    hardened: Timing
    by_hand: Timing
    by_hand_in_hardened_file: Timing


@dataclass(frozen=True)
class Results:
    machine: str
    ciphers: Sequence[Cipher]
    line_ns: float
    rivalry: Rivalry | None

    def over_tables(
        self, figure: Callable[[Cipher], float | None], combine: Callable[[list[float]], float] = geometric_mean
    ) -> float | None:
        """None if any cipher lacks the figure: leaving that one out would flatter the rest."""
        figures = [figure(cipher) for cipher in self.ciphers if cipher.limit]
        known = [value for value in figures if value is not None]
        return combine(known) if known and len(known) == len(figures) else None

    def mean(self, variant: str) -> float | None:
        return self.over_tables(lambda cipher: cipher.ratio(variant))


@dataclass(frozen=True)
class Goal:
    measure: str
    value: float | None
    bound: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value is not None and (self.value >= self.bound if self.at_least else self.value <= self.bound)


def goals(results: Results) -> list[Goal]:
    """Those that the chosen ciphers bear on."""
    found = []
    if any(cipher.limit for cipher in results.ciphers):
        worst = results.over_tables(lambda cipher: cipher.ratio("auto"), max)
        found += [
            Goal("Time over the original's, geometric mean", results.mean("auto"), 4.5),
            Goal("Time over the original's, worst cipher", worst, 8),
            Goal("Speed over the better of packed and gather", results.over_tables(_lead), 1.8, at_least=True),
        ]
    if rivalry := results.rivalry:
        speed = rivalry.by_hand.best / rivalry.hardened.best
        # Unchanged, to within what two runs of one file differ by.
        change = rivalry.by_hand_in_hardened_file.best / rivalry.by_hand.best
        found += [
            Goal("Speed of BearSSL's hardened aes_big over its aes_ct64, CBC encryption", speed, 2, at_least=True),
            Goal("Time of code with no secret-dependent site (aes_ct64) over the original's", change, 1.05),
        ]
    return found


def _lead(cipher: Cipher) -> float | None:
    auto, packed, gather = map(cipher.ratio, ("auto", "packed", "gather"))
    return min(packed, gather) / auto if auto and packed and gather else None
