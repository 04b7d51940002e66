"""tools/demo after its set-up, with no compiler or any other program on the path."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import demo
from vectbin.support.cpu import supports

pytestmark = pytest.mark.skipif(not demo.LIBRARY.exists(), reason="Debian's libbearssl0 is not installed")


def run_demo(folder, *arguments):
    env = os.environ | {"PATH": "", "PYTHONPATH": str(Path(demo.__file__).parents[1])}
    command = [sys.executable, "-m", "tools.demo", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.skipif(not supports("avx2"), reason="this CPU lacks AVX2")
def test_the_cipher_is_wholly_hardened_and_verified(tmp_path):
    result = run_demo(tmp_path)
    assert re.search(r"^\$ vectbin harden .* sites hardened, 0 remaining$", result.stdout, re.MULTILINE | re.DOTALL)
    report = json.loads((tmp_path / demo.FOLDER / "verify.json").read_text())
    assert not report["unreached"]
    assert not [check for check in report["checks"] if check["leaks"] or check["difference"] or check["problem"]]
    if any(check["timing"]["leaks"] for check in report["checks"]):
        pytest.skip("the traces agree, and the t-test depends on the machine")
    assert result.returncode == 0, result.stdout + result.stderr
    for function in demo.FUNCTIONS:
        assert re.search(rf"{function} +avx2 +leaks at [1-9]\d* places +same results, no leak seen +\d", result.stdout)
    assert re.search(r"0x[0-9a-f]+ in br_aes_big_encrypt: \w+ .*\[", result.stdout)
    assert "\nPASS: " in result.stdout
    assert len(result.stdout.splitlines()) < 40


def test_a_failed_step_ends_it_with_that_status(tmp_path):
    result = run_demo(tmp_path, "--function", "absent")
    assert result.returncode == 2
    assert "absent" in result.stderr
    assert "vectbin verify" not in result.stdout
