"""In a large run, a call that hands an entry point a secret for a length, a pointer or a mode is one site.

Such a secret would reach nearly every instruction below, where little could be done about it, and would have the
callee swept for all its other callers too. The callee is analysed as an entry point, with its data secret anyway.
"""

from vectbin.analysis.domain.labels import union
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import FollowedCall, Summary
from vectbin.analysis.taint.inference import Decided


class SecretLengths:
    def __init__(self, summarizer: Summarizer, decided: Decided) -> None:
        """For an output, `decided` is the first scan's, so that both stop at the same calls."""
        self._origin = summarizer.first.origin if summarizer.first else lambda address: address
        self._public = {
            self._origin(entry): {source for source, is_public in inputs.items() if is_public}
            for entry, inputs in decided.items()
            if not summarizer.limits.follows_secret_lengths
        }

    def passed(self, caller: Summary, call: FollowedCall) -> int:
        """The caller's labels of what the callee, as an entry point, takes for public."""
        callee = self._origin(call.callee.function.address)
        if not (public := self._public.get(callee)) or callee == self._origin(caller.function.address):
            return 0
        uses, source = call.callee.uses, call.callee.labels.source
        steering = uses.control | uses.index | uses.lengths  # and not a context that it only passes on
        return union(mine for bit, mine in call.passed.items() if bit & steering and source(bit) in public)
