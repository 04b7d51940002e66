"""Choose the entry points that get adaptive clones, and say what becomes of the sites below them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from vectbin.analysis.interproc.call_graph import callers_first
from vectbin.analysis.interproc.summary import Obstacle
from vectbin.analysis.taint.findings import Analysis, Finding
from vectbin.cfg.recover import Program
from vectbin.cfg.returned_flags import flags_on_entry, returned_flags
from vectbin.codegen.outcomes import Outcome, SiteKey
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.driver.plan import Plan
from vectbin.emit.adaptive import Clones, root_copy
from vectbin.emit.entry_checks import FALLBACK
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.emit.writer import unchanged_copy
from vectbin.ir.function import Function
from vectbin.ir.instruction import Flow
from vectbin.ir.registers import R15
from vectbin.options import Options
from vectbin.passes.adaptive.function import runs_only_for_real
from vectbin.passes.adaptive.graph import Call, Step
from vectbin.passes.adaptive.steps import can_be_decoy, synchronises
from vectbin.passes.adaptive.tree import MOST_INSTRUCTIONS, Tree
from vectbin.passes.targets import TARGETS
from vectbin.policy.model import Policy
from vectbin.results import assumptions
from vectbin.results.model import Assumption
from vectbin.support.cpu import TargetName
from vectbin.support.graphs import walk

_MANY_BRANCHES, _MANY_LOOPING = 100, 4
"""With so many secret branches, and so many functions in which one decides a loop, proofs take long and then fail."""
_MOST_ARGUMENTS = 256


@dataclass
class Adaptive:
    analysis: Analysis
    tree: Tree
    roots: dict[int, Trampoline] = field(default_factory=dict)
    covered: set[int] = field(default_factory=set)
    """The functions that secrets reach only through a root. They need no other copy."""

    def add_to(self, plans: dict[TargetName, Plan]) -> None:
        if not self.roots:
            return
        program, outcomes = self.analysis.summarizer.program, list(self._outcomes())
        self.analysis.assumptions.update(self._assumptions())
        clones = Clones(program, self.tree, list(self.roots))
        for target, plan in plans.items():
            plan.trampolines |= self.roots
            plan.add(clones.copy(TARGETS[target].vector_bits > 128), next(iter(self.roots)))
            for root in self.roots:
                plan.add(root_copy(self.tree, root), root)
                plan.add(unchanged_copy(program, root, FALLBACK), root)
            for site, outcome in outcomes:
                plan.results.setdefault(site[0], []).append((site, outcome))

    def _outcomes(self) -> Iterator[tuple[SiteKey, Outcome]]:
        cloned = self.tree.below(self.roots)
        shown = {at: why for function in cloned for at, why, _ in self._shown(function)}
        for x in (x for x in self.analysis.findings if x.function in cloned):
            if x.channel == "unanalysed" and x.address == x.function:
                continue  # it is about what the function leaves behind, too
            yield (x.function, x.address, x.channel), Refusal(shown.get(x.address, Reason.LEARNED_SCHEDULE))

    def _assumptions(self) -> Iterator[Assumption]:
        """Such a step need not be a site itself."""
        program = self.analysis.summarizer.program
        for root in self.roots:
            bound = self.tree.slots(root).values()
            yield from (Assumption(assumptions.NOT_INTERPOSED, program.name(root), program.name(x)) for x in bound)
        for function in self.tree.below(self.roots):
            for at, why, step in self._shown(function):
                if why is Reason.ENDS_SCHEDULE:
                    what = self._describe(step) if isinstance(step, Call) else step.operation.text
                    yield Assumption(assumptions.ENDS_OF_HIDING, program.name(function), f"at {at:#x}, {what}")

    def _describe(self, call: Call) -> str:
        if call.function is None:
            return f"a call of {call.name or 'unknown code'}"
        name = self.analysis.summarizer.program.name(call.function)
        return f"a call of {name}, in which {self.tree.refused[call.function]}"

    def _shown(self, function: int) -> Iterator[tuple[int, Reason, Step]]:
        """The steps that are branched around."""
        tree, graph = self.tree, self.tree.graphs[function]
        for step in (step for part in graph.parts.values() for step in part.steps):
            if isinstance(step, Call) and runs_only_for_real(tree, graph, step):
                is_known = tree.is_cloned(step) or step.model
                yield step.at, Reason.ONLY_FOR_REAL if is_known else Reason.ENDS_SCHEDULE, step
            elif not isinstance(step, Call) and not can_be_decoy(step, graph.heights.frame):
                why = Reason.ENDS_SCHEDULE if synchronises(step.operation) else Reason.ONLY_FOR_REAL
                yield step.operation.address, why, step


def adaptive_entries(analysis: Analysis, options: Options) -> list[int]:
    """Those for which the clones are wanted."""
    program = analysis.summarizer.program
    if options.adaptive == "never" or options.channels or analysis.summarizer.policy.whole_file:
        return []
    return [
        entry
        for entry, functions in _functions_below(analysis).items()
        if program.image.is_own(entry)
        and _is_worthwhile(analysis, [x for x in analysis.findings if x.function in functions], options)
        and _can_be_root(program, entry)
    ]


def choose_adaptive(analysis: Analysis, policy: Policy, options: Options, trampolines: Trampolines) -> Adaptive:
    program, wanted = analysis.summarizer.program, adaptive_entries(analysis, options)
    tree = Tree(program, wanted, _targets(analysis, policy))
    chosen = Adaptive(analysis, tree)
    for root in (x for x in wanted if tree.arguments.get(x, _MOST_ARGUMENTS) < _MOST_ARGUMENTS):
        callees = {call.function for at in tree.below([root]) for call in tree.graphs[at].calls if call.function}
        if not all(_can_run_as_it_was(program, callee) for callee in callees):
            continue
        try:
            unchanged_copy(program, root, FALLBACK)
            chosen.roots[root] = trampolines.plan(program.function(root))
        except Refusal:
            continue
    cloned, below = set(tree.below(chosen.roots)), _functions_below(analysis) if chosen.roots else {}
    named = {*policy.inferred, *(secret.function for secret in policy.secrets)}
    others = (x for x in below if x not in chosen.roots and (x in named or x not in cloned))
    chosen.covered = cloned.difference(*map(below.__getitem__, others)).union(chosen.roots)
    return chosen


def _functions_below(analysis: Analysis) -> dict[int, set[int]]:
    """For each entry point."""
    below = {x.function.address: {y.function.address for y in callers_first([x])} for x in analysis.secrets.entries}
    return {entry: below.get(entry, {entry}) for entry in analysis.entries}


def _is_worthwhile(analysis: Analysis, findings: list[Finding], options: Options) -> bool:
    if options.adaptive == "always":
        return bool(findings)
    program, graph = analysis.summarizer.program, analysis.summarizer.graph
    branches = {(x.function, x.address) for x in findings if x.channel == "branch"}
    for function in walk(_past_budget(analysis, findings), graph.callees):
        branches.update((function, at) for at in _branches(program.function(function)))
    if len(branches) < _MANY_BRANCHES:
        return False

    def decides_loop(function: Function, branch: int) -> bool:
        block = function.block_of.get(branch)
        return bool(block and (region := function.structure.regions.get(block.address)) and region.cycle)

    return len({x for x, at in branches if decides_loop(program.function(x), at)}) >= _MANY_LOOPING


def _past_budget(analysis: Analysis, findings: list[Finding]) -> Iterator[int]:
    """The functions that get a secret, and below which any branch may depend on it. A run must have seen one do so."""
    program, learned = analysis.summarizer.program, analysis.summarizer.policy.learned
    for finding in (x for x in findings if x.obstacle is Obstacle.PAST_BUDGET):
        block = program.function(finding.function).block_of.get(finding.address)
        address = (
            finding.function if finding.channel == "unanalysed" else block and block.callee and block.callee.address
        )
        if not address or not analysis.summarizer.graph.is_within(MOST_INSTRUCTIONS, address):
            continue
        if not learned or any(learned.about("reached", at) for at in _branches(program.function(address))):
            yield address


def _branches(function: Function) -> Iterator[int]:
    return (operation.address for operation in function.operations() if operation.flow is Flow.BRANCH)


def _can_be_root(program: Program, entry: int) -> bool:
    xrefs = program.xrefs
    return not (xrefs.wide_state_kept_for(entry) or returned_flags(xrefs, entry) or flags_on_entry(xrefs, entry))


def _can_run_as_it_was(program: Program, callee: int) -> bool:
    """It then gets neither the program's r15, which holds the state, nor its flags."""
    users = [op for op in program.function(callee).operations() if (op.access.reads | op.access.writes) >> R15 & 1]
    is_saved = any(op.access.reads >> R15 & 1 and op.semantics.stores and not op.semantics.loads for op in users)
    return (is_saved or not users) and not flags_on_entry(program.xrefs, callee)


def _targets(analysis: Analysis, policy: Policy) -> dict[int, Iterable[int]]:
    """Of each call, as the analysis or a run found them."""
    found: dict[int, set[int]] = defaultdict(set)
    for call in (call for summary in analysis.secrets.labels for call in summary.all_calls):
        found[call.address].add(call.callee.function.address)
    for fact in policy.learned.facts:
        if fact.kind == "call" and fact.target and isinstance(fact.subject, int):
            found[fact.subject].add(fact.target)
    return dict(found)
