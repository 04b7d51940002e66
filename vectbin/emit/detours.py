"""Lay out the code that takes the place of a region."""

from typing import TYPE_CHECKING

from vectbin.program.function import Block
from vectbin.rewrite.detour import Detour

if TYPE_CHECKING:
    from vectbin.emit.copy import Writer


def write_detour(writer: "Writer", block: Block, detour: Detour) -> None:
    raise NotImplementedError
