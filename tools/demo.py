"""A first run: hardens the AES of Debian's stripped BearSSL, verifies it, and prints the leak and the slowdown.

`tools/demo` sets up and then runs this. It uses only the `vectbin` command. Arguments go to `vectbin harden`.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

LIBRARY = Path("/usr/lib/x86_64-linux-gnu/libbearssl.so.0")
FUNCTIONS = ("br_aes_big_cbcenc_init", "br_aes_big_cbcenc_run")
"""AES in CBC mode: the key schedule, and encryption."""
FOLDER = Path("build/demo")


class Failed(Exception):
    """A command ended with the status that this holds."""


def main(arguments: Sequence[str]) -> int:
    FOLDER.mkdir(parents=True, exist_ok=True)
    # The copy keeps the library's name, so that LD_LIBRARY_PATH is all it takes to use it.
    hardened, checks = FOLDER / LIBRARY.name, FOLDER / "verify.json"
    functions = [word for function in FUNCTIONS for word in ("--function", function)]
    try:
        print("1. Harden AES encryption in Debian's BearSSL, a stripped library whose tables are indexed by the key.")
        reports: list[str | Path] = ["--report", FOLDER / "harden.html", "--emit-asm", FOLDER / "added.s"]
        summary = _vectbin("harden", [LIBRARY, "-o", hardened], functions, [*reports, *arguments])
        print(summary.partition("\n\n")[0])

        print("\n2. Run both files under many keys. Compare their results, the addresses they touch, and their time.")
        summary = _vectbin("verify", [LIBRARY, hardened], ["--timing", "--report", checks])
    except Failed as failure:
        return int(failure.args[0])
    print(*_findings(json.loads(checks.read_bytes())), "", summary.splitlines()[-1], sep="\n")
    print(f"\nThe full output is in {FOLDER}/: harden.txt and verify.txt. harden.html shows every site.")
    print(f"To use the copy, in which only this cipher is hardened: LD_LIBRARY_PATH={FOLDER} PROGRAM")
    return 0


def _vectbin(subcommand: str, *lines: Sequence[str | Path]) -> str:
    """Show the command, run it, and return what it printed. If it fails, all of that is shown."""
    shown = " \\\n    ".join(shlex.join(map(str, line)) for line in lines)
    print(f"\n$ vectbin {subcommand} {shown}", flush=True)
    command = [sys.executable, "-m", "vectbin", subcommand, *(word for line in lines for word in line)]
    result = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", errors="replace")
    (FOLDER / f"{subcommand}.txt").write_text(result.stdout, encoding="utf-8")
    if result.returncode:
        print(result.stdout, end="")
        raise Failed(result.returncode)
    return result.stdout


def _findings(report: dict[str, Any]) -> Iterator[str]:
    """Of a report in which every check held."""
    row = "{:<24}{:<21}{:<20}{:<28}{}".format
    yield row("Function", "Target", "Original", "Hardened", "Slowdown")
    for check in report["checks"]:
        before = f"leaks at {len(check['original_leaks'])} places"
        slowdown = f"{check['timing']['slowdown']:.1f} times"
        yield row(check["subject"], check["target"], before, "same results, no leak seen", slowdown)
    for target in report["targets_not_run"]:
        yield f"This CPU cannot run the file's {target} code, so that was not checked."
    leak = report["checks"][-1]["original_leaks"][0]
    yield f"\nOne of the original's leaks, a {leak['channel']} whose address depends on the secret:"
    yield f"    {leak['address']} in {leak['function']}: {leak['instruction']}"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
