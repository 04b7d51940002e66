"""The model of tools/ must at least tell latency from throughput."""

import pytest
from iced_x86 import Decoder

from tools.model.__main__ import main
from tools.model.machines import MACHINES
from tools.model.pipeline import cycles
from vectbin.emit.assembler import assemble


def test_a_chain_takes_its_latency_and_independent_work_its_ports():
    chain, apart = (list(Decoder(64, assemble(f"vpermd zmm{n}, zmm1, zmm2").code)) * 100 for n in (1, 3))
    for machine in MACHINES:
        assert cycles(chain, machine) == 100 * machine.costs["permute"].latency
        assert 100 <= cycles(apart, machine) < 110


def test_the_command_prints_a_labelled_table(capsys):
    assert main(["bearssl/aes_big"]) == 0
    header, _, row, _ = capsys.readouterr().out.splitlines()
    assert "Modelled" in header
    assert all(1 < float(ratio) < 4 for ratio in row.split("|")[2:-1])
    with pytest.raises(SystemExit):
        main(["nothing"])
