"""Sort what remains by what a run of the user's command showed of it."""

from collections.abc import Container
from dataclasses import replace

from vectbin.policy.model import Policy
from vectbin.report.groups import is_left
from vectbin.results.model import Report, Site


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

    return replace(
        report,
        sites=tuple(with_rank(site) for site in report.sites if not is_outside(site)),
        not_exercised=tuple(filter(is_outside, report.sites)),
    )
