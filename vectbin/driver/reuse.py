"""Take a function's copy from the cache, if nothing has changed that its rewriting saw.

The premises that all functions share are the files and all that decides which summaries there are. To those a function
adds its own sites, and the assertions about it and its callees, which are the only ones that it is handed. What is
secret anywhere else it can learn only from three tables, and an entry holds the answers that it got.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import NamedTuple, cast

from vectbin.analysis.taint.findings import Analysis
from vectbin.cache.results import OFF, Cache
from vectbin.cache.watching import WatchedObject, WatchedTable
from vectbin.codegen.outcomes import Leak, SiteKey
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.driver.compile_function import CompiledFunction, FunctionCompiler
from vectbin.elf.image import Image
from vectbin.elf.linked import Linked
from vectbin.errors import InputError
from vectbin.ir.structure import reachable
from vectbin.passes import manager
from vectbin.passes.attempts import RewriteContext
from vectbin.passes.targets import TARGETS
from vectbin.passes.unit import Clones
from vectbin.policy.model import Policy
from vectbin.support.cpu import TargetName

STATISTICS = "cache"


def for_files(results: Cache, image: Image) -> Cache:
    bound = (image.relocations, image.group.ambiguous) if isinstance(image, Linked) else None
    return results and results.under([(x.path.name, x.label, x.base, x.sha256) for x in image.files], bound)


def for_summaries(analysis: Analysis) -> Cache:
    """A summary follows from the files, the premises in the policy, and the summaries that were made before it."""
    summarizer, reached = analysis.summarizer, [(x.function.address, x.facts) for x in analysis.secrets.labels]
    made = list(summarizer.done), summarizer.unfollowed, summarizer.entry_targets
    return summarizer.cache.under(summarizer.limits, summarizer.premises, analysis.entries, made, reached)


class Compilers:
    """Gives each function of an analysis its compiler."""

    def __init__(self, analysis: Analysis, found: Collection[SiteKey]) -> None:
        self.summaries, self.found = list(analysis.secrets.labels), dict.fromkeys(found, True)
        self.numbers = {summary: number for number, summary in enumerate(self.summaries)}
        self._leading_to = cache(self._ancestors)

    def of(self, shared: RewriteContext, address: int, leaks: Collection[Leak]) -> "CachedCompiler":
        return CachedCompiler(self, shared, address, leaks)

    def narrowed(self, policy: Policy, function: int) -> Policy:
        return policy.for_rewriting(lambda at: not (users := self._leading_to(at)) or function in users)

    def _ancestors(self, address: int) -> set[int]:
        """The functions that have an instruction, and all that may inline or clone one of those."""
        functions = (summary.function for summary in self.summaries)
        return reachable({x.address for x in functions if address in x.block_of}, self._callers)

    @cached_property
    def _callers(self) -> dict[int, set[int]]:
        found = defaultdict(set)
        for summary in self.summaries:
            direct = (x.callee.address for x in summary.function.blocks.values() if x.callee and x.callee.address)
            for callee in (*direct, *(call.callee.function.address for call in summary.all_calls)):
                found[callee].add(summary.function.address)
        return found


class _Request(NamedTuple):
    target: TargetName
    calls: tuple[int, ...]
    fruitless: tuple[int, ...]
    revision: object
    """The summarizer's."""


class _Answers(NamedTuple):
    labels: dict[int, int]
    """By the number of a summary."""
    leaks: dict[int, object]
    found: dict[SiteKey, object]


class _Entry(NamedTuple):
    answers: _Answers
    compiled: CompiledFunction
    fruitless: list[int]


class CachedCompiler:
    """A `FunctionCompiler` builds on its earlier requests, so those are premises too."""

    def __init__(self, every: Compilers, shared: RewriteContext, address: int, leaks: Collection[Leak]) -> None:
        contexts = shared.contexts.of(address)
        self._every, self._address, self._leaks = every, address, leaks
        self._summarizer = summarizer = contexts.analysis.summarizer
        self._told, policy = every.narrowed(summarizer.policy, address), every.narrowed(shared.policy, address)
        self._labels, self._channels = WatchedTable(contexts.analysis.secrets.labels), WatchedTable(contexts.leaks)
        self._found, self._clones = WatchedTable(every.found), WatchedObject(shared.clones)
        self._shared = RewriteContext(
            contexts.reading(self._labels, self._channels),
            policy,
            shared.options,
            self._found,
            shared.statistics,
            shared.clones and cast(Clones, self._clones),
            shared.fruitless,
        )
        self._compiler = FunctionCompiler(self._shared, address, leaks)
        premises = address, list(leaks), contexts.limits, policy, self._told, shared.options, bool(shared.clones)
        self._cache = OFF if manager.is_dumping() else summarizer.cache.under("rewrite", premises)
        self._skipped: list[_Request | None] = []
        """The requests that the cache answered. None is a release."""

    def compile(self, target: TargetName, calls: Collection[int] = ()) -> CompiledFunction:
        """`calls` are inlined where that settles sites."""
        fruitless = self._shared.fruitless
        request = _Request(target, tuple(sorted(calls)), tuple(fruitless), self._summarizer.revision)
        self._cache = self._cache.under(request)
        if entry := self._reused():
            self._skipped.append(request)
            fruitless[:] = entry.fruitless
            return entry.compiled
        with self._narrowing():
            for earlier in self._skipped:
                self._answer(earlier) if earlier else self._compiler.release()
            self._skipped.clear()
            compiled = self._answer(request)
        # Clones are shared with other functions, and a later function would miss what this one did to the summarizer.
        is_listed = self._labels.is_listed or self._channels.is_listed or self._found.is_listed
        if is_listed or self._clones.is_used or self._summarizer.revision != request.revision:
            self._cache = OFF
        if self._cache:
            numbers = [self._every.numbers[x] for x in self._labels.asked if x in self._every.numbers]
            answers = self._answers(numbers, self._channels.asked, self._found.asked)
            self._cache.put(_Entry(answers, compiled, fruitless))
        return compiled

    def compile_or_refuse(self, target: TargetName) -> CompiledFunction:
        """A function on which vectbin fails is left as it is."""
        try:
            return self.compile(target)
        except (MemoryError, InputError):
            raise
        except Exception as error:
            self._cache = OFF
            failure = Refusal(Reason.FAILED, error=f"{type(error).__name__}: {error}")
            return CompiledFunction.refused(self._address, self._leaks, failure)

    def release(self) -> None:
        """Free what the targets have shared."""
        self._cache = self._cache.under("release")
        self._skipped += [None] * bool(self._skipped)
        self._compiler.release()

    def _reused(self) -> _Entry | None:
        if not self._cache:
            return None
        with self._shared.statistics.measure(STATISTICS) as counts:
            entry: _Entry | None = self._cache.get()
            if entry and entry.answers == self._answers(*entry.answers):
                counts["hits"] += 1
                return entry
        return None

    def _answers(self, numbers: Collection[int], addresses: Collection[int], sites: Collection[SiteKey]) -> _Answers:
        return _Answers(
            {number: self._labels.table[self._every.summaries[number]] for number in numbers},
            {address: self._channels.table.get(address) for address in addresses},
            {site: self._found.table.get(site) for site in sites},
        )

    def _answer(self, request: _Request) -> CompiledFunction:
        self._shared.fruitless[:] = request.fruitless
        return self._compiler.compile(TARGETS[request.target], request.calls)

    @contextmanager
    def _narrowing(self) -> Iterator[None]:
        before, self._summarizer.policy = self._summarizer.policy, self._told
        try:
            yield
        finally:
            self._summarizer.policy = before
