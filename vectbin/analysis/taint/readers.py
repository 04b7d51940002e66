"""The functions that must become entry points because one leaves a secret in a global that they read."""

from collections.abc import Collection

from vectbin.analysis.domain.roots import GLOBALS, THREAD
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.taint.propagate import Secrets
from vectbin.analysis.taint.variables import VariableUsers

_MOST_CANDIDATES = 200
_LONGEST_ARRAY = 1 << 16


def global_readers(summarizer: Summarizer, secrets: Secrets, entries: Collection[int]) -> tuple[set[int], set[int]]:
    """Also returns the entry points whose secrets have too many possible readers to look at, or too large ones."""
    program, readers, unread = summarizer.program, set[int](), set[int]()
    analysed = {summary.function.address for summary in secrets.labels}
    users = None
    for summary, left in secrets.left_in_globals():
        users, namers = users or VariableUsers(program), set()
        for root, start, stop in left.places():
            first, *behind = root.lineage()
            if first == GLOBALS:
                start, stop = (behind[0].key, behind[0].key + 8) if behind else (start, stop)
                namers |= users.naming(start, min(stop, start + _LONGEST_ARRAY))
            elif first == THREAD:
                namers |= users.of_thread_locals()
        if program.image.is_program:
            # All of it lies below `main`, so the functions that name the variable stand in for exports.
            candidates = namers - analysed - summarizer.linked.library
        else:
            taken = filter(program.may_be_function, (above := users.above(namers)) & program.xrefs.taken)
            candidates = (above & program.exports).union(taken)
        candidates -= {*entries, *readers}
        # Outside a whole-file run, a linked C library is followed like any other code, which takes many minutes.
        if len(candidates) > _MOST_CANDIDATES or (candidates and candidates & users.above(summarizer.linked.library)):
            unread.add(summary.function.address)
            continue
        for function in sorted(candidates):
            other = summarizer.attempt(function)
            if other is None or any(left.has(other, source) for source in other.labels.sources):
                readers.add(function)
    return readers, unread
