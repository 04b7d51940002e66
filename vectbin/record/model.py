"""The record's types. Addresses are the original's, except those of added code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from vectbin.analysis.domain.labels import Source
from vectbin.analysis.interproc.pointers import Targets
from vectbin.analysis.interproc.summary import Shortcuts
from vectbin.codegen.tags import Role, Tag
from vectbin.options import Options
from vectbin.policy.model import Policy
from vectbin.results.model import Assumption, Function, Site
from vectbin.support.cpu import TargetName
from vectbin.support.grouping import grouped


class Stretch(NamedTuple):
    """Code in a copy of `function` that stands for the instruction at `origin`."""

    start: int
    end: int
    function: int
    origin: int
    role: Role
    tags: frozenset[Tag]


@dataclass(frozen=True)
class RecordedVariant:
    """The code for one target."""

    target: TargetName
    entries: Mapping[int, int]
    """Where each copied function now starts, if not where it did."""
    stretches: tuple[Stretch, ...]
    """In address order."""

    def code_for(self, address: int) -> list[Stretch]:
        """What stands for an instruction of the original, in every copy."""
        return self._by_origin.get(address, [])

    def copy_of(self, function: int) -> list[Stretch]:
        return self._by_function.get(function, [])

    @cached_property
    def _by_origin(self) -> dict[int, list[Stretch]]:
        return grouped(self.stretches, attrgetter("origin"))

    @cached_property
    def _by_function(self) -> dict[int, list[Stretch]]:
        return grouped(self.stretches, attrgetter("function"))


class HardenedSite(NamedTuple):
    kind: str
    function: str
    address: int
    ranges: tuple[tuple[int, int], ...]
    """The code that stands for it. A load that a shared sweep left without any has that of the nearest load."""


@dataclass(frozen=True)
class Record:
    tool_version: str
    input_sha256: str
    policy: Policy
    options: Options
    entry_points: tuple[int, ...]
    decided: Mapping[int, Mapping[Source, bool]]
    """What inference took for public, by entry point."""
    sites: tuple[Site, ...]
    """Without their paths, extents and methods."""
    functions: tuple[Function, ...]
    assumptions: tuple[Assumption, ...]
    variants: tuple[RecordedVariant, ...]
    """The best first."""
    shortcuts: Shortcuts | None = None
    together: Mapping[str, str] = field(default_factory=dict)
    """If it was analysed with other files: the label and the original's digest of each, itself among them.

    An address in another is then as `elf.linked` maps that.
    """
    dead_checks: tuple[int, ...] = ()
    """The branches to a throw that ranges proved dead. A value that has been through a sweep has lost its range."""
    unexercised: tuple[tuple[int, str], ...] = ()
    """The address and kind of each of the `sites` that is outside the scope of the command that was learned from."""
    entry_targets: Mapping[int, Targets] = field(default_factory=dict)
    """What the function pointers behind each entry point's arguments were taken to be."""

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(variant.target for variant in self.variants)

    def hardened_sites(self, target: str) -> list[HardenedSite]:
        variant = self.variants[self.targets.index(target)]
        hardened = [site for site in self.sites if site.status == "hardened"]
        coded = grouped((site for site in hardened if variant.code_for(site.address)), attrgetter("function", "kind"))

        def ranges(site: Site) -> tuple[tuple[int, int], ...]:
            stretches = variant.code_for(site.address)
            if not stretches and site.kind == "load" and (others := coded.get((site.function, site.kind))):
                stretches = variant.code_for(min(others, key=lambda other: abs(other.address - site.address)).address)
            return tuple((stretch.start, stretch.end) for stretch in stretches)

        return [HardenedSite(site.kind, site.function, site.address, ranges(site)) for site in hardened]
