"""The cost model's figures, and the tool that measures them."""

import pytest

from tools import cpu
from tools.benchmark import costs
from tools.benchmark.__main__ import main
from vectbin.emit.assembler import assemble
from vectbin.passes.costs import figures


def test_every_figure_has_a_kernel():
    names = {name for name in vars(figures) if name.isupper()}
    assert names == set(costs.KERNELS) <= set(assemble(costs.source()).labels)


def test_the_kernels_run(capsys, tmp_path):
    status = main(["costs", "--rounds", "1", "--output", str(tmp_path)])
    if not cpu.has_avx512():
        assert status == 2
        pytest.skip("this CPU lacks AVX-512, and an emulator has no timing")
    assert status == 0
    assert sum(line.startswith("|") for line in capsys.readouterr().out.splitlines()) == 2 + len(costs.KERNELS)
