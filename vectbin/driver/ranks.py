"""Sort what remains by what a run of the user's command showed of it."""

from collections.abc import Container
from dataclasses import replace

from vectbin.policy.model import Policy
from vectbin.report.groups import is_left
from vectbin.results.model import Report, Site

_INFERRED = (
    "the command's run lost sight of the secret, so some secrets were inferred; "
    "a shorter command or a smaller host may leave fewer sites"
)


def ranked(report: Report, policy: Policy, unexercised: Container[tuple[int, str]]) -> Report:
    """`unexercised` has the address and kind of each site that is outside the command's scope."""
    if not policy.learned:
        return report

    def with_rank(site: Site) -> Site:
        if not is_left(report, site):
            return site
        if not policy.learned.about("reached", site.address):
            return replace(site, rank="possible")
        loops = (f"the run went round at most {x.detail} times" for x in policy.learned.about("loop", site.address))
        ranges = (f"the run's offsets stayed below {x.detail}" for x in policy.learned.about("range", site.address))
        return replace(site, rank="reached", observed="; ".join((*loops, *ranges)) or None)

    def is_outside(site: Site) -> bool:
        return is_left(report, site) and (site.address, site.kind) in unexercised

    sites = tuple(with_rank(site) for site in report.sites if not is_outside(site))
    may_be_guessed = bool(policy.learned.subjects("inferred")) and any(site.rank for site in sites)
    return replace(
        report,
        sites=sites,
        warnings=(*report.warnings, *[_INFERRED] * may_be_guessed),
        not_exercised=tuple(filter(is_outside, report.sites)),
    )
