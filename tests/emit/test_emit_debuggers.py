"""gdb and perf name a copy, and gdb unwinds through copies and old code alike."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.emit.subjects import C_TABLE, Pair, harden
from tests.support import build
from vectbin.support import cpu

pytestmark = pytest.mark.skipif(not cpu.supports("avx2"), reason="this CPU lacks AVX2")

_COPY = f"f.hardened.{'avx512' if cpu.supports('avx512') else 'avx2'}"

# The frames hold code addresses, which mislead a debugger that has to guess.
_LIBRARY = """
unsigned f(unsigned long secret, void (*callback)(void)) {
    void *volatile decoys[9] = {f, f, f, f, f, f, f, f, f};
    for (int i = 0; i < 200; i++) secret = table[secret & 255] >> 8;
    callback();
    return secret + !decoys[0];
}
unsigned untouched(unsigned long secret, void (*callback)(void)) {
    void *volatile decoys[5] = {f, f, f, f, f};
    return f(secret, callback) + !decoys[0];
}
"""
_PROGRAM = """
unsigned untouched(unsigned long, void (*)(void));
void callback(void) {}
int main(void) { for (int i = 0; i < 20000; i++) untouched(i, callback); }
"""


@pytest.fixture(scope="module")
def pair(tmp_path_factory: pytest.TempPathFactory) -> Pair:
    return harden(build.shared_library(tmp_path_factory.mktemp("debuggers") / "libsubject.so", C_TABLE + _LIBRARY))


def _caller(library: Path) -> Path:
    return build.program(library.with_name("caller"), _PROGRAM, flags=["-O2", "-rdynamic"], libraries=[library])


@pytest.mark.parametrize(("tool", "name"), [("true", _COPY), ("strip", "??")])
def test_gdb(tool: str, name: str, pair: Pair, tmp_path: Path) -> None:
    library = Path(shutil.copy(pair.hardened, tmp_path))
    subprocess.run([tool, library], check=True)
    commands = ["-iex", "set debuginfod enabled off", "-ex", "break callback", "-ex", "run", "-ex", "backtrace"]
    result = subprocess.run(["gdb", "-nx", "-batch", *commands, _caller(library)], capture_output=True, text=True)
    if "ptrace" in result.stderr:
        pytest.skip("gdb may not trace a process here")
    shown = result.stdout.replace("[hardened]", ".hardened")  # how some versions write a suffix
    assert re.findall(r"^#\d+ .* in (\S+) \(", shown, re.MULTILINE) == ["callback", name, "untouched", "main"]


def test_perf(pair: Pair, tmp_path: Path) -> None:
    perf, data = ["perf", "--buildid-dir", tmp_path], tmp_path / "perf.data"
    record = [*perf, "record", "-N", "-e", "cpu-clock:u", "--call-graph=dwarf,1024", "-F", "500", "-o", data, "--"]
    if subprocess.run([*record, "true"], capture_output=True).returncode:
        pytest.skip("perf may not record here")
    subprocess.run([*record, _caller(pair.hardened)], capture_output=True, check=True)
    samples = subprocess.run(
        [*perf, "script", "-F", "ip,sym", "--no-inline", "-i", data], capture_output=True, text=True
    )
    assert re.search(rf" {_COPY}\n.* untouched\n.* main\n", samples.stdout)
