"""Our graphs of real functions hold every instruction and edge that angr's CFGFast finds."""

import logging
from pathlib import Path

import angr
import pytest

from vectbin.cfg.recover import Program
from vectbin.elf.read import load
from vectbin.ir.function import CallResult

_LIBRARY = Path("/usr/lib/x86_64-linux-gnu/libbearssl.so.0")
_FUNCTIONS = (
    *("br_aes_big_encrypt", "br_aes_big_cbcenc_run", "br_des_tab_process_block", "br_sha2small_round"),
    *("br_i31_modpow_opt", "br_hmac_drbg_generate", "br_pem_decoder_run", "br_skey_decoder_run"),
)


@pytest.fixture(scope="module")
def both() -> tuple[Program, angr.Project]:
    if not _LIBRARY.exists():
        pytest.skip("Debian's libbearssl0 is not installed")
    logging.getLogger("angr").setLevel(logging.CRITICAL)
    return Program(load(_LIBRARY)), angr.Project(_LIBRARY, auto_load_libs=False, main_opts={"base_addr": 0})


@pytest.mark.parametrize("name", _FUNCTIONS)
def test_angr_finds_nothing_that_we_lack(both: tuple[Program, angr.Project], name: str) -> None:
    program, project = both
    symbol = next(symbol for symbol in program.image.symbols if symbol.name == name)
    start, stop = symbol.address, symbol.address + symbol.size
    graph = project.analyses.CFGFast(
        kb=angr.KnowledgeBase(project),
        regions=[(start, stop)],
        function_starts=[start],
        normalize=True,
        force_smart_scan=False,
        function_prologues=False,
    )
    theirs = {node for node in graph.graph if node.function_address == start and node.instruction_addrs}
    ours = program.function(start)
    edges = {(block.operations[-1].address, to) for block in ours.blocks.values() for to in block.edges}
    edges |= {(op.address, op.end) for block in ours.blocks.values() for op in block.operations[:-1]}
    # angr makes a loop of a repeated instruction, and from one function cannot tell that a callee aborts.
    edges |= {(op.address, op.address) for op in ours.operations() if op.instruction.has_rep_prefix}
    aborting = [block.operations[-1] for block in ours.blocks.values() if block.outcome is CallResult.ABORTS]
    edges |= {(call.address, call.end) for call in aborting}

    instructions = {address for node in theirs for address in node.instruction_addrs}
    assert len(instructions) > 20
    assert instructions <= {op.address for op in ours.operations()}
    assert {(a.instruction_addrs[-1], b.addr) for a, b in graph.graph.edges if {a, b} <= theirs} <= edges
