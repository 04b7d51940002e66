import re
from pathlib import Path

import pytest

from tests.elf.copying import address_of, compile_file, run
from vectbin.elf.read import load
from vectbin.elf.unwind import cfi
from vectbin.elf.unwind.reader import FrameTable
from vectbin.elf.unwind.row import ENTRY_STATE, RETURN_ADDRESS, RegisterRule, UnwindState

REGISTERS = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *(f"r{number}" for number in range(8, 16))]


@pytest.fixture(scope="module")
def libc() -> Path:
    """Its hand-written assembly and signal frames use most of the DWARF rules."""
    return Path(run("gcc", "-print-file-name=libc.so.6").strip())


@pytest.fixture(scope="module")
def frames(libc: Path) -> FrameTable:
    return load(libc).frames


def test_rows_agree_with_readelf(libc: Path, frames: FrameTable) -> None:
    checked = 0
    for entry in run("readelf", "--debug-dump=frames-interp,no-follow-links", libc).split("\n\n"):
        title, *lines = entry.strip().splitlines() or [""]
        if " FDE " not in title or not lines:
            continue
        columns = [RETURN_ADDRESS if name == "ra" else REGISTERS.index(name) for name in lines[0].split()[2:]]
        frame = frames.at(int(lines[1].split()[0], 16))
        assert frame is not None
        for line in lines[1:]:
            address, cfa, *cells = re.sub(r" \(\w+\)", "", line).split()
            state = frame.state_at(int(address, 16))
            assert cfa == ("exp" if state.cfa_expression else f"{REGISTERS[state.cfa_register]}{state.cfa_offset:+}")
            saved = {register: int(cell[1:]) for register, cell in zip(columns, cells, strict=True) if cell[0] == "c"}
            assert saved == {rule.register: rule.number for rule in state.rules if rule.kind == "offset"}
            checked += 1
    assert checked > 10_000


def test_rows_survive_encoding(frames: FrameTable) -> None:
    common = cfi.Common(cfi.CODE_FACTOR, cfi.DATA_FACTOR, 16, False, 0, 0, None, False, cfi.initial_instructions())
    odd = UnwindState(
        6, -24, rules=(RegisterRule(3, "val_offset", 4), RegisterRule(6, "val_expression", 0, b"\x77\0")), args_size=16
    )
    for rows in [*(frame.rows for frame in frames), [(0, ENTRY_STATE), (300, odd), (70_000, ENTRY_STATE)]]:
        decoded = cfi.decode(common, cfi.encode(rows, rows[0][0]), rows[0][0])
        for address, state in dict(rows).items():
            assert state == next(found for start, found in reversed(decoded) if start <= address)


def test_lowering() -> None:
    assert ENTRY_STATE.is_entry
    assert ENTRY_STATE.lowered(128) == UnwindState(cfa_offset=136)
    assert not ENTRY_STATE.lowered(128).is_entry
    assert UnwindState(6, 16).lowered(128) == UnwindState(6, 16)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("7710 06 2308", "779001 06 2308"),  # [rsp+16] + 8, as in OpenSSL's realigned frames
        ("7678 06", "7678 06"),  # [rbp-8]
        ("0877 2377", "0877 2377"),  # operands that look like the opcode for rsp
        ("2f0200 7700 30", "2f0300 778001 30"),  # a jump over an operand that grows
    ],
)
def test_lowering_expressions(before: str, after: str) -> None:
    def state(expression: str) -> UnwindState:
        code = bytes.fromhex(expression)
        return UnwindState(0, 0, code, (RegisterRule(3, "expression", 0, code),))

    assert state(before).lowered(128) == state(after)


def test_landing_pads(tmp_path: Path) -> None:
    source = """
    void call();
    extern "C" int plain() { call(); return 1; }
    extern "C" int catches() { try { call(); } catch (int) { return 2; } return 1; }
    """
    image = load(compile_file(tmp_path / "lib.so", source, "-shared", "-fPIC", compiler="g++"))
    for name, count in {"plain": 0, "catches": 1}.items():
        frame = image.frames.at(address_of(image, name))
        assert frame is not None
        pads = {frame.landing_pad(address) for address in range(frame.start, frame.end)}
        assert sum(frame.start < pad < frame.end for pad in pads if pad is not None) == count
