"""How vectbin's time and memory grow over 1, 3 and 10 copies of a static library, linked as one."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tools.benchmark.harness import Harness
from tools.benchmark.page import Goal
from tools.benchmark.scale.files import add_costs
from tools.corpus.workspace import LIBRARY_FOLDER, run_tool

_COPIES = (1, 3, 10)
_LINEAR = 1.5
"""The most by which the cost of a KB may grow from the smallest file to the largest."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("archive", nargs="?", type=Path, default=LIBRARY_FOLDER / "libz.a", help="default: %(default)s")


def run(options: Namespace, harness: Harness) -> bool:
    folder = harness.workspace.folder
    libraries = [replicate(options.archive, count, folder) for count in _COPIES]
    with harness.page("Growth with the size of the code") as page:
        small, *_, large = add_costs(page, libraries, folder / "hardened")
        size, time = large.code_bytes / small.code_bytes, large.cpu_seconds / small.cpu_seconds
        memory = large.peak_bytes / small.peak_bytes
        page.add([f"{size:.1f} times the code takes {time:.1f} times the CPU time and {memory:.1f} times the memory."])
        growths = {"CPU time": time / size, "Memory": memory / size}
        return page.judge([Goal(f"{x} a KB, largest file over smallest", y, _LINEAR) for x, y in growths.items()])


def replicate(archive: Path, copies: int, folder: Path) -> Path:
    """A stripped library that holds all of a static one, several times over under other names."""
    whole, names = folder / "whole.o", folder / "names"
    run_tool(["ld", "-r", "--whole-archive", archive.absolute(), "-o", whole])
    defined = run_tool(["nm", "--extern-only", "--defined-only", "--format=just-symbols", whole]).split()
    parts = [folder / f"copy{number}.o" for number in range(copies)]
    for number, part in enumerate(parts):
        names.write_text("".join(f"{name} {name}_{number}\n" for name in defined))
        run_tool(["objcopy", f"--redefine-syms={names}", whole, part])
    library = folder / f"{archive.stem}-x{copies}.so"
    run_tool(["gcc", "-shared", "-s", "-Wl,-Bsymbolic", *parts, "-o", library])
    return library
