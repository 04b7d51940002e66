"""Rewrite and lay out one function. Nothing here depends on what becomes of the others, so a worker can do it."""

from collections.abc import Collection, Container
from dataclasses import dataclass, field, replace

from vectbin.analysis.bounds.address_split import Sum
from vectbin.analysis.domain.labels import OverBudget
from vectbin.codegen.outcomes import Leak, Outcome, Swept
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.emit.copy import Copy
from vectbin.emit.interposition import check_bindings, unchanged
from vectbin.emit.range_guards import check_ranges
from vectbin.emit.writer import lay_out
from vectbin.errors import InputError
from vectbin.ir.function import Ending
from vectbin.passes.manager import Result, Rewriter, Site


@dataclass
class CompiledFunction:
    outcomes: list[tuple[Site, Outcome]]
    copies: list[Copy] = field(default_factory=list)
    """Empty if nothing changes. They call other functions at their old addresses."""
    calls: set[int] = field(default_factory=set)
    """The calls that the copies still make."""
    result: Result | None = None
    """From which they can be laid out again, to call other copies directly."""

    @classmethod
    def refused(cls, address: int, leaks: Collection[Leak], refusal: Refusal) -> "CompiledFunction":
        return cls([((address, *leak), refusal) for leak in leaks if leak[1] != "call"])

    def portable(self) -> "CompiledFunction":
        """With nothing that leads back into the analysis, so that a worker can send it."""
        return replace(self, outcomes=[(site, _portable(outcome)) for site, outcome in self.outcomes], result=None)


@dataclass
class FunctionCompiler:
    rewriter: Rewriter

    def draft(self, address: int, leaks: Collection[Leak], calls: Collection[int] = ()) -> CompiledFunction:
        try:
            result = self.rewriter.rewrite(address, leaks, calls)
            rewritten = result.rewritten
            if not rewritten.instead and not rewritten.detours:
                return CompiledFunction(result.outcomes)
            blocks = (block for at, block in rewritten.function.blocks.items() if at not in rewritten.detours)
            kept = {
                block.operations[-1].address if block.operations else block.address
                for block in blocks
                if block.ending is not Ending.LOCAL
            }
            return CompiledFunction(result.outcomes, self.copies(result, ()), kept, result)
        except OverBudget:
            return CompiledFunction.refused(address, leaks, Refusal(Reason.OVER_BUDGET))
        except Refusal as refusal:
            return CompiledFunction.refused(address, leaks, refusal)

    def portable_draft(self, address: int, leaks: Collection[Leak]) -> CompiledFunction:
        """In a run over thousands of functions, a failure on one leaves that one as it is."""
        try:
            return self.draft(address, leaks).portable()
        except (MemoryError, InputError):
            raise
        except Exception as error:
            failure = Refusal(Reason.FAILED, error=f"{type(error).__name__}: {error}")
            return CompiledFunction.refused(address, leaks, failure)

    def copies(self, result: Result, copied: Container[int]) -> list[Copy]:
        """`copied` holds the functions that calls may reach by their copies. Raises Refusal."""
        program = self.rewriter.contexts.analysis.summarizer.program
        copy = lay_out(result.rewritten, program.image.frames, copied)
        check_ranges(copy, self.rewriter.policy.ranges)
        if not result.slots:
            return [copy]
        check_bindings(copy, result.slots)
        plain = self.rewriter.start(unchanged(program.function(copy.function)))
        return [copy, lay_out(plain, program.image.frames, ())]


def _portable(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Swept):
        return replace(outcome, reach=replace(outcome.reach, start=Sum({}), index=None))
    return outcome.with_traceback(None) if isinstance(outcome, Refusal) else outcome
