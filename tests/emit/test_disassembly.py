"""Capstone's second opinion on the added code, and its text for listings."""

import pytest

import vectbin
from tests.support import build
from vectbin.emit import disassembly
from vectbin.emit.disassembly import check_decoding, disassemble
from vectbin.errors import InternalError

GATHER = "62f27d41900490"  # vpgatherdd zmm0{k1}, [rax + zmm18 * 4]
UNKNOWN = "c4e2715004c8"  # vpdpbusd xmm0, xmm1, [rax + rcx * 8], of AVX-VNNI
TRAP = "0fb94c9301"  # ud1 ecx, [rbx + rdx * 4 + 1]


@pytest.fixture
def decoded(monkeypatch):
    """What Capstone made of each instruction. With `swap`, it takes one text for another."""

    def watch(*swap):
        def decode(code, address):
            seen.append(one := real(code, address))
            return (one[0], one[1].replace(*swap)) if one and swap else one

        seen, real = [], disassembly._decode
        monkeypatch.setattr(disassembly, "_decode", decode)
        return seen

    disassembly._disagreement.cache_clear()
    yield watch
    disassembly._disagreement.cache_clear()


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = """static const int table[256] = {1, 2, 3};
    int f(unsigned k, char *out) { out[k >> 8 & 63] = 1; return k & 1 ? table[k >> 16 & 255] : 1000 / (k | 1); }"""
    return build.shared_library(tmp_path_factory.mktemp("decoding") / "a.so", source)


def harden(library, **options):
    return vectbin.harden(library, secrets=["f:arg0"], owned=["f:arg1[0:64]"], **options)


def test_the_text_is_capstones_where_it_knows_the_instruction():
    lines = list(disassemble(bytes.fromhex(f"8b05f0ffffff {UNKNOWN} {TRAP} 06 c3"), 0x1000))
    assert lines[0] == (0x1000, 6, "mov eax, dword ptr [0xff6]")
    assert [(size, text.split()[0]) for _, size, text in lines[1:3]] == [(6, "vpdpbusd"), (5, "ud1")]
    assert sum(size for _, size, _ in lines) == 19


def test_what_capstone_cannot_read_is_passed_over(decoded):
    seen = decoded()
    check_decoding(bytes.fromhex(f"{GATHER} f3a4 d7 488d0420 {UNKNOWN} {TRAP}"), 0)
    assert [one is None for one in seen] == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("90 660f804c930100", "0x1001.*Capstone reads [56] bytes"),
        (f"90 {GATHER[:-2]}", "0x1001.*not an instruction"),
    ],
    ids=["a jump whose length CPUs disagree on", "cut short"],
)
def test_doubtful_boundaries_are_refused(code, fault):
    with pytest.raises(InternalError, match=fault):
        check_decoding(bytes.fromhex(code), 0x1000)


def test_another_index_register_is_refused(decoded):
    decoded("zmm18", "zmm2")
    with pytest.raises(InternalError, match=r"zmm2\*4.*zmm18\*4"):
        check_decoding(bytes.fromhex(GATHER), 0)


@pytest.mark.parametrize("strategy", ["auto", "packed", "gather"])
def test_capstone_knows_all_that_a_run_adds(strategy, library, decoded, monkeypatch):
    monkeypatch.setenv("VECTBIN_JOBS", "0")  # what a worker decodes is not seen here
    seen = decoded()
    assert harden(library, strategy=strategy, targets=["avx512", "avx2", "sse2"]).hardened
    assert len(seen) > 100 and None not in seen


def test_a_run_stops_if_the_decoders_disagree(library, decoded, tmp_path):
    decoded("[r", "[e")
    with pytest.raises(InternalError, match="is in doubt"):
        harden(library, output=tmp_path / "out.so")
    assert not list(tmp_path.iterdir())
