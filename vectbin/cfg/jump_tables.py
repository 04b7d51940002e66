"""Ask angr where a function's indirect jumps go."""

import io
import logging
from collections.abc import Collection
from typing import Any

from vectbin.elf.image import Image


class JumpTables:
    """angr's answers are proposals: it can miss entries, so the analysis checks each table against the index."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.is_enabled = True
        self._answers: dict[int, set[int]] = {}
        self._projects: dict[Image, Any] = {}

    def _project(self, file: Image) -> Any:
        for name in ("angr", "cle", "claripy", "pyvex"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        import angr  # takes over a second, and most functions have no jump table

        if file not in self._projects:
            options = {} if file.fixed_address else {"base_addr": file.base}
            self._projects[file] = angr.Project(io.BytesIO(file.data), auto_load_libs=False, main_opts=options)
        return self._projects[file]

    def propose(self, entry: int, regions: Collection[tuple[int, int]], jumps: Collection[int]) -> dict[int, set[int]]:
        """Targets inside `regions` for each of `jumps`."""
        if not self.is_enabled:
            return {}
        if unasked := {jump for jump in jumps if jump not in self._answers and self.image.segment_at(jump)}:
            self._answers |= {jump: set() for jump in unasked} | self._ask(entry, regions, unasked)
        return {jump: set(self._answers.get(jump, ())) for jump in jumps}

    def _ask(self, entry: int, regions: Collection[tuple[int, int]], jumps: Collection[int]) -> dict[int, set[int]]:
        try:
            project = self._project(self.image.file_at(entry))
            graph = project.analyses.CFGFast(
                kb=type(project.kb)(project),
                regions=sorted(regions),
                function_starts=[entry],
                normalize=True,
                symbols=False,
                function_prologues=False,
                eh_frame=False,
                start_at_entry=False,
                force_smart_scan=False,
                force_complete_scan=False,
                data_references=False,
            )
        except Exception:  # angr fails in many ways on unusual code, and the analysis does not depend on its answer
            return {}
        return {
            table.ins_addr: {
                target for target in table.jumptable_entries or () if any(low <= target < high for low, high in regions)
            }
            for table in graph.jump_tables.values()
            if table.ins_addr in jumps
        }
