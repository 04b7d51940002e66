import pytest

from tests.support.run import Runner, run_native
from tools import cpu


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--emulate", action="store_true", help="if this CPU lacks AVX-512, run such code in Bochs")


def pytest_report_header(config: pytest.Config) -> str:
    otherwise = "emulated" if config.getoption("--emulate") else "absent, so tests that run it are skipped"
    return f"AVX-512: {'native' if cpu.has_avx512() else otherwise}"


@pytest.fixture(scope="session")
def run_avx512(pytestconfig: pytest.Config) -> Runner:
    """`run_avx512(argv, env=None, files=(), timeout=...)` runs a program on a CPU with x86-64-v4."""
    if cpu.has_avx512():
        return run_native
    if not pytestconfig.getoption("--emulate"):
        pytest.skip("this CPU lacks AVX-512; pass --emulate to run the test in Bochs")
    from tools import emulator

    if missing := emulator.missing_packages():
        pytest.fail(f"--emulate needs these Debian packages: {' '.join(missing)}", pytrace=False)
    return emulator.run
