"""Intel's lists of instructions with data-operand-independent timing."""

import tomllib
from functools import cache
from pathlib import Path

from iced_x86 import Instruction

from vectbin.ir.x86 import mnemonic_of


@cache
def mnemonics(revision: int) -> frozenset[str]:
    lists = tomllib.loads(Path(__file__).with_name("doit.toml").read_text(encoding="utf-8"))
    entry = lists["revisions"][str(revision)]
    return frozenset(entry["mnemonics"].split()).union(mnemonics(entry["extends"]) if "extends" in entry else ())


def is_listed(instruction: Instruction, revision: int) -> bool:
    name, listed = mnemonic_of(instruction), mnemonics(revision)
    return name in listed or (instruction.has_rep_prefix and f"rep_{name}" in listed)
