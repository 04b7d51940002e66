"""How much effort a run spends. A run has one `Limits`, `lifted` for the functions named, and no stage asks why.

Every limit is a count and not a time, so that every run gives the same bytes.
"""

from dataclasses import dataclass, replace
from math import inf

from vectbin.elf.image import Image
from vectbin.policy.model import Policy

LARGE_CODE = 64 << 10
"""The bytes of code from which a file counts as large."""


@dataclass(frozen=True)
class Limits:
    """The defaults are for a run on named functions, in which every site is worth the effort."""

    # Analysis
    bottom_up: bool = False
    """Whether functions are summarised, rewritten and checked on every core, each by itself."""
    base_steps: float = inf
    """The steps of analysis that any function may take. None may take more than the interpreter's own budget."""
    steps_per_instruction: int = 30
    steps_per_lookup: int = 1000
    """What each instruction and each indexed access adds to that, so that a file's time grows with its code."""
    summary_weight: float = inf
    """The most inputs and stores in a summary that is applied at calls. It makes each caller's heavier still."""
    on_demand: float = inf
    """The most instructions that are summarised ahead of their turn, to follow a call through a pointer."""
    asks_angr: bool = True
    """Whether angr proposes jump tables. It takes longer than the analysis, which has to prove each table anyway."""
    follows_secret_lengths: bool = True
    """If not, a call that hands an entry point a secret for its length, pointer or mode is one remaining site."""
    compares_neighbours: bool = False
    """Whether inference compares a function only with those near it by name or address, and not with every export."""

    # Linearization
    inlines_to_settle: bool = True
    """Whether a function whose sites remain is tried again with wider regions, and then inlined in its callers."""
    region_attempts: int = 4
    """When a region is refused, those nested in it are tried next."""
    region_size: int = 6000
    """The most instructions in a region, with its callees."""
    region_steps: float = inf
    """The most instructions that it may run."""
    searches_bounds: bool = True
    """If not, each loop in it needs a bound that is found quickly, or one from the policy."""
    ranked_size: int = 400
    """The most instructions in a loop for which ranking arguments are tried."""
    fruitless_searches: int = 3
    """Once so many have bounded nothing in tangled regions, the run's other such regions get only a quick look."""
    region_work: float = inf
    """The most steps of analysis that a function may have taken, unless it looks like a cipher."""
    loop_exits: float = inf
    """The most secret branches in a function that end loops."""
    open_branches: float = inf
    """The most secret branches in a function that also hands a secret to unknown code."""

    # Sweeps
    sweep_bytes: float = inf
    """The largest table, unless it is constant or declared. A compressor's window looks like one."""
    unproven_bytes: float = inf
    """The same for one that is not known to be readable. A masked load from a page that is not mapped is very slow."""
    atomic_steps: float = inf
    """The most compare-and-swaps for one store."""
    asks_writers: bool = True
    """Whether the functions that set an object up are analysed for its size."""
    sweeps_pointer_chases: bool = True
    """Whether to look for bounds in a function whose secret addresses are all a pointer plus a constant."""
    run_time_lengths: bool = True
    """Whether to sweep extents whose length is known only at run time. A hash table's is, and may be of any size."""
    scans_unbounded_strings: bool = True
    """Whether a string of unknown extent gets a stand-in, which leaks less than the call but remains, and is slow."""


NAMED = Limits()
WHOLE_FILE = Limits(
    inlines_to_settle=False,
    region_attempts=2,
    region_size=500,
    region_steps=1 << 18,
    searches_bounds=False,
    ranked_size=24,
    region_work=2500,
    sweep_bytes=1 << 16,
    unproven_bytes=1 << 15,
    atomic_steps=256,
)
"""Much that looks secret in a whole file is not: most of its secret branches are in parsers and printers."""
LARGE_FILE = replace(
    WHOLE_FILE,
    bottom_up=True,
    base_steps=2000,
    summary_weight=140,
    on_demand=4000,
    asks_angr=False,
    follows_secret_lengths=False,
    compares_neighbours=True,
    ranked_size=0,
    loop_exits=5,
    open_branches=6,
    asks_writers=False,
    sweeps_pointer_chases=False,
    run_time_lengths=False,
    scans_unbounded_strings=False,
)


def lifted(limits: Limits) -> Limits:
    """For the functions that a whole-file run is told to take in full. It still goes about all of them in one way."""
    kept = ("bottom_up", "asks_angr", "compares_neighbours")
    return replace(NAMED, **{name: getattr(limits, name) for name in kept})


def unexercised(limits: Limits) -> Limits:
    """For a function of a large file whose sites no command led to. Its secret branches are mostly false."""
    quick = ("inlines_to_settle", "region_attempts", "region_size", "region_steps", "searches_bounds", "ranked_size")
    return replace(limits, **{name: getattr(WHOLE_FILE, name) for name in quick})


def hasty(limits: Limits) -> Limits:
    """For a tangled function, in a run that has made its `fruitless_searches`."""
    return replace(limits, inlines_to_settle=False, region_attempts=2)


def is_large(image: Image) -> bool:
    return sum(end - start for start, end in image.code_ranges) >= LARGE_CODE


def named_limits(image: Image) -> Limits:
    return replace(NAMED, compares_neighbours=is_large(image))


def limits_for(policy: Policy, image: Image) -> Limits:
    if not policy.whole_file:
        return named_limits(image)
    return LARGE_FILE if is_large(image) else WHOLE_FILE
