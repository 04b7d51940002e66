"""The functions that must become entry points because one leaves a secret in a global that they read."""

from collections.abc import Collection, Mapping
from itertools import accumulate

from vectbin.analysis.domain import values
from vectbin.analysis.domain.labels import either
from vectbin.analysis.domain.place_names import argument_root
from vectbin.analysis.domain.roots import GLOBALS, THREAD
from vectbin.analysis.interproc.summarize import Summarizer
from vectbin.analysis.interproc.summary import EntrySecrets, Summary
from vectbin.analysis.taint.propagate import Secrets, left_by
from vectbin.analysis.taint.variables import VariableUsers
from vectbin.support.graphs import walk

_MOST_CANDIDATES, _MOST_INSTRUCTIONS = 200, 40_000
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
        is_slow = len(candidates) > _MOST_CANDIDATES or not _are_small(summarizer, candidates)
        if is_slow or (candidates and candidates & users.above(summarizer.linked.library)):
            unread.add(summary.function.address)
            continue
        for function in sorted(candidates):
            other = summarizer.attempt(function)
            if other is None or any(left.has(other, source) for source in other.labels.sources):
                readers.add(function)
    return readers, unread


def _are_small(summarizer: Summarizer, functions: Collection[int]) -> bool:
    """Whether little is left to summarise for all of them."""
    sizes = map(summarizer.graph.size, walk(functions, summarizer.callees_left))
    return all(total <= _MOST_INSTRUCTIONS for total in accumulate(sizes))


def trace_globals(secrets: Secrets, declared: Mapping[Summary, EntrySecrets]) -> None:
    """Let the path of a secret that an entry point finds in a global start at the one that left it there."""
    # Those that are handed a secret come first, so that a function is not taken to have got it from itself.
    for writer, left in sorted(secrets.left_in_globals(), key=lambda pair: not declared[pair[0]].labels):
        secret = secrets.entries[writer]
        stored = [
            store for store in writer.stores() if either(store[3].labels) & secret and not argument_root(store[0])
        ]
        for reader in (reader for reader in secrets.entries if reader is not writer):
            for bit, source in reader.labels.among(secrets.entries[reader] & ~declared[reader].labels):
                there = [x for x in stored if x[0] == source.root and x[1] < source.stop and source.start < x[2]]
                labels = either(values.labels_of(store[3] for store in there or stored)) & secret
                if labels and (reader, bit) not in secrets.came_by and left.has(reader, source):
                    secrets.came_by[reader, bit] = left_by(writer, labels)
