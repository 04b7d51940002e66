"""For tests of stubs that run without AVX-512: a driver with the tracer, and a predicate that the driver chooses."""

from dataclasses import replace
from pathlib import Path

from tests.support import build
from tools.corpus.model import CORPUS
from vectbin import pipeline, plan
from vectbin.analysis.findings import Finding
from vectbin.emit.scratch import Scratch


def traced_program(folder, beside, name):
    """Build the C file `name`, which lies beside the file `beside`, with `corpus/tracer`."""
    tracer = CORPUS / "tracer"
    flags = ["-O2", f"-I{tracer}", *map(str, sorted(tracer.glob("*.c"))), "-lZydis"]
    return build.program(folder / "driver", Path(beside).with_name(name).read_text(), flags=flags)


def predicate_on_stack(monkeypatch, channel, chosen, offset=8):
    """Treat every block as predicated, by the qword at `offset` from the stack pointer.

    Each `chosen` operation becomes a site of `channel`, as it does in a region.
    """
    expand, run_passes, analyse = Scratch.expand, plan.replace_instructions, plan.make_plan

    def with_predicate(self, sites):
        return expand(self, [site._replace(predicate=offset + site.lowered) for site in sites])

    def everywhere(rewritten, *rest):
        rewritten.predicated = frozenset(rewritten.function.blocks)
        return run_passes(rewritten, *rest)

    def with_sites(program, policy, options, analysis, progress):
        functions = (summary.function for summary in analysis.secrets.labels)
        found = {(f.function, f.address, f.channel) for f in analysis.findings}
        more = {(f.address, op.address, channel) for f in functions for op in f.operations() if chosen(op)} - found
        findings = [*analysis.findings, *(Finding(*key) for key in sorted(more))]
        return analyse(program, policy, options, replace(analysis, findings=findings), progress)

    monkeypatch.setattr(Scratch, "expand", with_predicate)
    monkeypatch.setattr(plan, "replace_instructions", everywhere)
    monkeypatch.setattr(pipeline, "make_plan", with_sites)
