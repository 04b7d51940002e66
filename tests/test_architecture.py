"""Imports follow the one-way flow of docs/architecture.md."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
ORDER = """
    errors version text arguments options cpu destinations workers report.model
    elf program policy match analysis rewrite emit draft plan variants channels recheck channels.stage
    record report remedies account record.audit pipeline job api
    authoring probe verification regression cli
""".split()  # noqa: SIM905
"""Each may import those before it. A module counts under the longest name that fits it."""


def imports():
    files = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in ROOT.glob("vectbin/**/*.py")}
    modules = {name.removesuffix(".__init__"): file for name, file in files.items()}
    return {
        name: {
            member if (member := f"{node.module}.{alias.name}") in modules else node.module
            for node in run_time_nodes(ast.parse(file.read_text()))
            if isinstance(node, ast.ImportFrom) and node.module in modules
            for alias in node.names
        }
        for name, file in modules.items()
        if name not in ("vectbin", "vectbin.__main__")
    }


def run_time_nodes(node):
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from run_time_nodes(child)


def rank(module):
    fitting = [name for name in ORDER if f"{module}.".startswith(f"vectbin.{name}.")]
    assert fitting, f"{module} has no place in the order"
    return ORDER.index(max(fitting, key=len))


def upward(graph):
    return [(module, other) for module, others in graph.items() for other in others if rank(other) > rank(module)]


def test_imports_go_one_way_and_form_no_cycle():
    graph = imports()
    assert "vectbin.record.audit" in graph["vectbin.pipeline"]
    assert upward(graph) == []
    TopologicalSorter(graph).prepare()


def test_an_upward_import_is_noticed():
    graph = {"vectbin.analysis.paths": ["vectbin.report.model", "vectbin.report.summary"]}
    assert upward(graph) == [("vectbin.analysis.paths", "vectbin.report.summary")]
