"""The cost model's figures, and the tool that measures them."""

import pytest

from tools import costs
from vectbin.emit.assembler import assemble
from vectbin.passes.costs import figures


def test_every_figure_has_a_kernel():
    names = {name for name in vars(figures) if name.isupper()}
    assert names == set(costs.KERNELS) <= set(assemble(costs.source()).labels)


def test_the_kernels_run(capsys):
    if not costs.cpu.has_avx512():
        assert costs.main([]) == 2
        pytest.skip("this CPU lacks AVX-512, and an emulator has no timing")
    assert costs.main(["--rounds", "1"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 2 + len(costs.KERNELS)
