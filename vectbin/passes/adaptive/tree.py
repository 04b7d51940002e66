"""The functions that some roots lead to."""

from collections.abc import Iterable, Mapping

from vectbin.cfg.recover import Program
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.elf.bindings import Binding
from vectbin.passes.adaptive.graph import Call, Graph, Step, graph_of
from vectbin.passes.adaptive.heights import ANY_ARGUMENTS
from vectbin.passes.adaptive.turns import take_turns
from vectbin.support.graphs import settle, walk

MOST_INSTRUCTIONS = 300_000


class Tree:
    def __init__(self, program: Program, roots: Iterable[int], targets: Mapping[int, Iterable[int]]) -> None:
        """`targets` has the functions that each indirect call is expected to reach."""
        self.graphs: dict[int, Graph] = {}
        self.refused: dict[int, Refusal] = {}
        """They run as they were, and end the hiding for the rest of a call."""
        reached, size = list(roots), 0
        for address in reached:  # the nearest first
            try:
                if size > MOST_INSTRUCTIONS:
                    raise Refusal(Reason.OVER_BUDGET)
                graph = self.graphs[address] = graph_of(program, address, targets)
            except Refusal as refusal:
                self.refused[address] = refusal
                continue
            size += len(graph.heights.before)
            reached += dict.fromkeys(x.function for x in graph.calls if x.function and x.function not in reached)
        self.arguments = dict.fromkeys(self.graphs, 0)
        """For each function, the bytes of its caller's stack that it may use."""
        settle(self.arguments, self.graphs, self._arguments_of)
        for graph in self.graphs.values():
            take_turns(graph, self.is_cloned, lambda call: bool(self.passed_by(call)))

    def is_cloned(self, step: Step) -> bool:
        """Whether it is a call of a clone."""
        return isinstance(step, Call) and step.function in self.graphs

    def passed_by(self, call: Call) -> int:
        """The bytes on the stack."""
        return self.arguments.get(call.function or 0, 0 if call.model else ANY_ARGUMENTS)

    def below(self, roots: Iterable[int]) -> list[int]:
        """The clones that they lead to, themselves included."""
        return list(walk(roots, lambda at: (x.function or 0 for x in self.graphs[at].calls if self.is_cloned(x))))

    def slots(self, root: int) -> dict[Binding, int]:
        """The function that each must be bound to."""
        calls = (call for at in self.below([root]) for call in self.graphs[at].calls if self.is_cloned(call))
        return {slot: call.function or 0 for call in calls for slot in call.slots}

    def _arguments_of(self, address: int) -> int:
        graph = self.graphs[address]
        return max([graph.heights.arguments, *(self.passed_by(x) for x in graph.calls if x.stack_pointer > 0)])
