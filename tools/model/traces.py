"""The instructions that a corpus cipher runs, and those that would run in their place once it is hardened."""

import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from iced_x86 import Decoder, Instruction

from tools.corpus.harden import harden_target
from tools.corpus.model import CORPUS, Case, Target
from tools.corpus.workspace import Workspace
from vectbin import pipeline
from vectbin.elf.read import load
from vectbin.emit.copy import Copy
from vectbin.emit.link import Output, link


def traces(workspace: Workspace, target: Target, case: Case) -> tuple[list[Instruction], list[Instruction]]:
    """Only the original is run, so this needs no AVX-512."""
    library = workspace.original(target)
    command: list[str | Path] = [
        "gcc",
        "-O2",
        "-mno-red-zone",
        f"-I{CORPUS / 'drivers'}",
        Path(__file__).with_name("steps.c"),
    ]
    program = workspace.once(
        Path("model") / target.name,
        lambda output: subprocess.run([*command, target.driver, library, "-o", output], check=True),
    )
    printed = subprocess.run([program, target.soname, case.name], check=True, capture_output=True, text=True).stdout
    image = load(library)
    original = [Decoder(64, image.read(at, 15), ip=at).decode() for at in (int(word, 16) for word in printed.split())]
    copies = _copies(workspace, replace(target, cases=(case,)))
    return original, [new for old in original for new in copies.get(old.ip, [old])]


def _copies(workspace: Workspace, target: Target) -> dict[int, list[Instruction]]:
    """The code that stands for each instruction of a copied function."""
    code: dict[int, list[Instruction]] = defaultdict(list)
    outputs: list[Output] = []

    def keep(image: Any, copies: list[Copy], *rest: Any) -> Output:
        code.update({mark.origin: [] for copy in copies for mark in copy.marks})
        outputs.append(link(image, copies, *rest))
        return outputs[-1]

    with patch.object(pipeline, "link", keep), patch.object(pipeline, "recheck", return_value=[]):
        harden_target(workspace, target)
    hardened = load(workspace.hardened_path(target))
    for start, end, _, mark in (mark for output in outputs for mark in output.marks):
        code[mark.origin] += Decoder(64, hardened.read(start, end - start), ip=start)
    return {origin: list(_usual_path(instructions)) for origin, instructions in code.items()}


def _usual_path(code: list[Instruction]) -> Iterator[Instruction]:
    """A stub's checks pass by a taken `jrcxz`. Its loops are counted once."""
    inside, resume = {instruction.ip for instruction in code}, 0
    for instruction in code:
        if instruction.ip >= resume:
            yield instruction
            if instruction.is_jcx_short or instruction.is_jmp_short_or_near:
                target = instruction.near_branch_target
                resume = target if target in inside or target == code[-1].next_ip else 0
