"""The tracer flags each kind of leak, and nothing that the leakage model allows."""

from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.support.run import run_native
from tools.corpus.driver import Verdict, ask
from tools.corpus.model import CorpusError

WITHOUT_AVX512 = {
    "branch": {"branch"},
    "branch_of_equal_arms": {"branch"},
    "repeat_count": {"branch"},
    "load_within_line": {"load"},
    "load_by_xlat": {"load"},
    "load_by_bit_test": {"load"},
    "load_by_string": {"load"},
    "load_by_prefetch": {"load"},
    "store": {"store"},
    "store_by_push": {"store"},
    "load_then_store": {"load", "store"},
    "dividend": {"division"},
    "divisor": {"division"},
    "divisor_in_high_byte": {"division"},
    "public_division": set(),
    "selection": set(),
    "avx2_gather_lines": {"lines"},
    "avx2_gather_same_lines": set(),
    "avx2_gather_mask": {"mask"},
    "avx2_empty_store": {"empty-mask"},
}

WITH_AVX512 = {
    "gather_lines": {"lines"},
    "scatter_lines": {"lines"},
    "gather_by_quadwords": {"lines"},
    "gather_across_lines": {"lines"},
    "gather_mask": {"mask"},
    "gather_same_lines": set(),
    "empty_store": {"empty-mask"},
    "empty_store_in_top_byte": {"empty-mask"},
    "empty_store_with_spare_bits": {"empty-mask"},
    "never_empty_store": set(),
    "masked_load": set(),
    "masked_load_address": {"load"},
    "permute": set(),
}


@pytest.fixture(scope="module")
def driver(workspace) -> Path:
    return workspace.link_driver(Path(__file__).with_name("tracer_subjects.c"))


def trace(run, driver, *names: str) -> dict[str, Verdict]:
    replies = ask(run, driver, None, [f"trace:{name}" for name in names])
    return {name: Verdict.parse(replies[f"trace:{name}"]) for name in names}


@pytest.mark.parametrize(("name", "leaks"), WITHOUT_AVX512.items(), ids=WITHOUT_AVX512)
def test_without_avx512(driver, name, leaks):
    verdict = trace(run_native, driver, name)[name]
    assert (verdict.leaks, verdict.avx512) == (leaks, False)


def test_with_avx512(run_avx512, driver):
    verdicts = trace(run_avx512, driver, *WITH_AVX512)
    assert {name: verdict.leaks for name, verdict in verdicts.items()} == WITH_AVX512
    assert all(verdict.avx512 for verdict in verdicts.values())


@pytest.mark.parametrize(("name", "kind"), [("branch", "branch"), ("load_within_line", "load")])
def test_names_the_instruction(driver, name, kind):
    with driver.open("rb") as file:
        (culprit,) = ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name(f"culprit_{kind}")
    verdict = trace(run_native, driver, name)[name]
    assert (verdict.first, verdict.module, verdict.offset) == (kind, driver.name, culprit["st_value"])


def test_the_earliest_leak_comes_first(driver):
    assert trace(run_native, driver, "load_then_store")["load_then_store"].first == "load"


@pytest.mark.parametrize(
    ("command", "message"),
    [("trace:crash", "Illegal instruction"), ("trace:absent", "no subject"), ("trace:store:1", "at least 2")],
)
def test_a_failed_run_is_never_clean(driver, command, message):
    with pytest.raises(CorpusError, match=message):
        ask(run_native, driver, None, [command, "trace:selection"])
