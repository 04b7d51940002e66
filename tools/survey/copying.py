"""Copies every recovered function unchanged, which tests the rewriter apart from the analysis.

`python -m tools.survey.copying FILE OUT` prints what it did as JSON, and exits as `vectbin harden` would.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from vectbin.cfg.recover import Program
from vectbin.cfg.runtimes import check_whole_file
from vectbin.codegen.reasons import Refusal
from vectbin.elf.image import Image
from vectbin.elf.read import load
from vectbin.emit.copy import Copy
from vectbin.emit.link import Variant, link_variants
from vectbin.emit.trampolines import Trampoline, Trampolines
from vectbin.emit.writer import unchanged_copy
from vectbin.errors import InputError
from vectbin.support.output_files import output_mode, write_atomically


def copy_all(image: Image) -> tuple[bytes, int, Counter[str]]:
    """The new file, the number of functions copied, and the number left for each reason."""
    check_whole_file(image)
    program = Program(image)
    planner = Trampolines(program)
    copies: list[Copy] = []
    ways: dict[int, Trampoline] = {}
    left: Counter[str] = Counter()
    for address in _functions(program):
        try:
            copy = unchanged_copy(program, address)
            ways[address] = planner.plan(program.function(address))
            copies.append(copy)
        except Refusal as refusal:
            left[str(refusal)] += 1
    names = {address: f"{program.name(address)}.copy" for address in ways}
    return link_variants(image, [Variant("avx512", copies)], ways, names)[0].data, len(copies), left


def _functions(program: Program) -> list[int]:
    """Those that the file declares or points to, and all that they call."""
    survey = program.xrefs
    pending = [at for at in survey.declared | survey.taken if survey.is_code(at) and program.may_be_function(at)]
    found: set[int] = set()
    while pending:
        if (address := pending.pop()) not in found:
            found.add(address)
            callees = (block.callee for block in program.function(address).blocks.values())
            pending += [callee.address for callee in callees if callee and callee.address]
    return sorted(found)


def main(file: str, output: str) -> int:
    sys.setrecursionlimit(10_000)
    try:
        data, copied, left = copy_all(load(file))
        write_atomically(output, data, output_mode(Path(file)))
    except InputError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    print(json.dumps({"copied": copied, "left": left}))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
