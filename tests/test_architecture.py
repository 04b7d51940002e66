"""Imports follow the one-way flow of docs/internals/architecture.md."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = """
    errors
    support
    cache
    options
    results
    elf
    packages
    ir
    cfg
    policy
    match
    analysis analysis.domain
    analysis.interp analysis.models analysis.interproc
    analysis.taint
    analysis.bounds
    codegen
    passes
    emit
    postlink
    record
    report
    driver
    probe
    verification.tracer
    verification.inputs
    verification.checks
    verification
    learning
    authoring
    api
    regression
    __init__
    cli
    __main__
""".strip().splitlines()
"""The packages of a line may import each other and those above them. A module counts under its nearest package."""
RANKS = {f"vectbin.{package}.": rank for rank, line in enumerate(LAYERS) for package in line.split()}


def imported(source, modules):
    """Wherever the statement stands: in a function, or under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (member if member in modules else node.module for member in members)


def import_graph():
    files = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in ROOT.glob("vectbin/**/*.py")}
    modules = {name.removesuffix(".__init__"): file for name, file in files.items()}
    return {name: set(imported(file.read_text(), modules)) for name, file in modules.items()}


def rank(module):
    name = "vectbin.__init__." if module == "vectbin" else f"{module}."
    fitting = [package for package in RANKS if name.startswith(package)]
    assert fitting, f"{module} has no place in LAYERS"
    return RANKS[max(fitting, key=len)]


def upward(graph):
    return [(module, other) for module, others in graph.items() for other in others if rank(other) > rank(module)]


def check_acyclic(graph):
    TopologicalSorter(graph).prepare()


def test_imports_go_one_way_and_form_no_cycle():
    graph = import_graph()
    assert "vectbin.driver.audit" in graph["vectbin.driver.pipeline"]
    assert upward(graph) == []
    check_acyclic(graph)


def test_an_upward_import_is_noticed():
    graph = {"vectbin.analysis.taint.witness": ["vectbin.results.model", "vectbin.report.summary"]}
    assert upward(graph) == [("vectbin.analysis.taint.witness", "vectbin.report.summary")]


def test_a_cycle_under_type_checking_is_noticed():
    sources = {"a": "import b", "b": "if TYPE_CHECKING:\n    from a import A"}
    with pytest.raises(CycleError):
        check_acyclic({name: set(imported(source, sources)) for name, source in sources.items()})
