import re

import pytest

from tests.support import build
from vectbin.cli import main
from vectbin.passes import manager

SOURCE = """
static const unsigned char table[256] = {7, 1, 9, [200] = 4};
int mixed(const unsigned char *key) {
    int sum = table[key[0]];
    for (int i = 0; i < 4; i++)
        if (key[i] & 1) sum += sum / (key[4] | 1);
    return sum;
}
"""


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return build.shared_library(tmp_path_factory.mktemp("manager") / "libmixed.so", SOURCE, flags=["-O1"])


@pytest.fixture
def logged(subject, tmp_path, capfd):
    def run(*options, status=0):
        command = ["harden", str(subject), "-o", str(tmp_path / "out.so"), "--secret", "mixed:arg0[:]", *options]
        assert main(command) == status
        return capfd.readouterr().err

    return run


def test_verbose_logs_each_stage_and_pass_with_its_time_and_counts(logged):
    rows = dict(re.findall(r"^ *(\S+) +\d+\.\d\d s *(.*)$", logged("-v"), re.MULTILINE))
    stages = ["link", "second-scan", "report"]
    assert list(rows) == ["analyse", "rewrite", *manager.NAMES, *stages]
    assert rows["expand-divisions"] == "runs 2, hardened 2"


def test_regions_are_planned_once_for_all_targets(logged):
    log = logged("-v")
    runs = {name: int(re.search(rf"{name} .* runs (\d+)", log)[1]) for name in manager.NAMES}
    assert runs == dict.fromkeys(manager.NAMES, 2) | dict.fromkeys(manager.PLANNING, 1)


def test_a_dump_shows_the_function_as_the_pass_left_it(logged):
    before, after = (logged("--target", "avx512", "--dump-after", x) for x in ("sweep-accesses", "expand-divisions"))
    assert before.startswith("# mixed for avx512, after sweep-accesses\n")
    assert re.search(r"\+ take_scalar ", before)
    assert re.search(r"0x\w+\.1   i?div ", before)
    assert re.search(r"0x\w+\.1 - i?div ", after)
    assert "+ divide_multiply %g" in after


def test_a_linearized_region_names_the_instructions_that_it_keeps(logged):
    dump = logged("--target", "avx2", "--dump-after", "linearize-regions")
    assert re.search(r"0x\w+\.1   \.byte [\d,]+  # add \w+, \w+\n", dump)


def test_verbose_logs_the_scan_of_an_output(logged, tmp_path, capfd):
    logged()
    assert main(["scan", str(tmp_path / "out.so"), "-v"]) == 0
    assert re.fullmatch(r"second-scan +\d+\.\d\d s  variants 2\n", capfd.readouterr().err)


@pytest.mark.parametrize("name", manager.NAMES)
def test_every_pass_can_be_dumped(logged, name):
    dump = logged("--target", "avx2", "--dump-after", name)
    assert re.match(rf"# mixed.*, after {name}\n.+\n", dump)
    assert ("%g" in dump) == (name in manager.NAMES[manager.NAMES.index("expand-divisions") : -1])


def test_without_the_options_nothing_is_logged_and_the_bytes_are_the_same(logged, tmp_path):
    logged("-v", "--dump-after", "linearize-regions")
    watched = (tmp_path / "out.so").read_bytes()
    assert logged() == ""
    assert (tmp_path / "out.so").read_bytes() == watched


def test_an_unknown_pass_is_refused_with_the_list(logged, tmp_path):
    assert "unknown pass 'sweep'; choose from select-regions, " in logged("--dump-after", "sweep", status=2)
    assert not (tmp_path / "out.so").exists()
