"""Group a report's sites by root cause, by function and by reason, with what most needs a look first."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import get_args

from vectbin.results.assumptions import WAIVED_SITE
from vectbin.results.model import CONCERNS, Assumption, Category, Concern, Report, Site
from vectbin.support.grouping import grouped

CATEGORIES: tuple[Category, ...] = get_args(Category)

_PARTICULARS = (
    (re.compile(r".*(?:be a decoy:|has no stand-in here, as) "), ""),
    (re.compile(r"`[^`]*[(:][^`]*`(?=,| at |$)"), "a function"),
    (re.compile(r" at 0x[0-9a-f]+"), ""),
    (re.compile(r"(call of|it calls|reaches) (?!(?:an?|the|code) )[^\s,]+"), r"\1 a function"),
    (re.compile(r"0x[0-9a-f]+|\d+(?:,\d{3})+"), "..."),
)


@dataclass(frozen=True)
class FunctionGroup:
    name: str
    address: int | None
    category: Category
    sites: Sequence[Site]
    left: Sequence[Site]
    """Those that remain or, in a scan, would."""


@dataclass(frozen=True)
class RootCause:
    """The sites that one input makes secret."""

    name: str
    concern: Concern | None
    sites: Sequence[Site]
    left: Sequence[Site]

    @property
    def functions(self) -> list[str]:
        """Where its sites are, those with the most left first."""
        return [name for name, _ in Counter(site.function for site in self.left or self.sites).most_common()]


def is_left(report: Report, site: Site) -> bool:
    """Whether it remains; in a scan, whether `harden` would leave it."""
    if site.status != "remaining":
        return False
    return report.command == "harden" or site.method is None or site.reason is not None


def rank(concern: Concern | None) -> int:
    """What was not traced may be data of any kind."""
    return CONCERNS.index(concern or "data")


def root_of(site: Site) -> tuple[str, Concern | None]:
    return site.cause or site.secret, site.concern


def by_root_cause(report: Report) -> list[RootCause]:
    """Those with sites left first; then key material; then by the number of sites."""
    roots = [
        RootCause(*root, found, [site for site in found if is_left(report, site)])
        for root, found in grouped(report.sites, root_of).items()
    ]
    return sorted(roots, key=lambda x: (not x.left, rank(x.concern), -len(x.left), -len(x.sites), x.name))


def by_function(report: Report) -> list[FunctionGroup]:
    """By category; within each, the functions with the most sites left."""
    known = {function.name: function for function in report.functions}
    groups = []
    for name, found in grouped(report.sites, lambda site: site.function).items():
        address, category = (known[name].address, known[name].category) if name in known else (None, CATEGORIES[-1])
        groups.append(FunctionGroup(name, address, category, found, [site for site in found if is_left(report, site)]))
    return sorted(groups, key=_urgency)


def _urgency(group: FunctionGroup) -> tuple[int, int, int, str]:
    return CATEGORIES.index(group.category), -len(group.left), -len(group.sites), group.name


def reason_of(site: Site) -> str:
    return site.reason or f"{site.kind} not hardened"


def obstacle_of(site: Site) -> str:
    """The heart of the reason, without the addresses and names that make each one unique."""
    return _generalized(reason_of(site))


@lru_cache(maxsize=4096)
def _generalized(cause: str) -> str:
    for pattern, general in _PARTICULARS:
        cause = pattern.sub(general, cause)
    return cause


def by_obstacle(sites: Iterable[Site]) -> dict[str, list[Site]]:
    """The commonest first."""
    return dict(sorted(grouped(sites, obstacle_of).items(), key=lambda item: (-len(item[1]), item[0])))


def by_rule(assumptions: Iterable[Assumption]) -> dict[str, list[Assumption]]:
    """Waived sites first, since each is a known leak; then the most used."""
    uses = grouped(assumptions, lambda assumption: assumption.rule)
    return dict(sorted(uses.items(), key=lambda item: (item[0] != WAIVED_SITE, -len(item[1]), item[0])))
