import shutil
import subprocess
from pathlib import Path

import pytest

from vectbin.cli import main

# Each prints what the shell offers at the end of the command line in its first argument.
ASK = {
    "bash": """source ./_vectbin; read -ra COMP_WORDS <<< "$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p vectbin | sed -E 's/.*-F ([^ ]+).*/\\1/'); echo "${COMPREPLY[@]}" """,
    "fish": "source ./_vectbin; complete -C $argv[-1]",
    "zsh": """zmodload zsh/zpty; zpty shell zsh -f -i
        zpty -w shell 'fpath+=$PWD; autoload compinit; compinit -u -D; vectbin() { print -r -- $* > seen }'
        zpty -w shell "$1"$'\\t'; zpty -w shell exit
        while zpty -r shell line; do :; done; cat seen""",
}


@pytest.mark.parametrize("shell", ASK)
def test_commands_options_choices_and_paths(shell, tmp_path, monkeypatch, capsys):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.chdir(tmp_path)
    assert main(["completion", shell]) == 0
    Path("_vectbin").write_text(capsys.readouterr().out)
    Path("libfoo.so").touch()
    for typed, offered in [
        ("har", "harden"),
        ("harden --emit", "--emit-asm"),
        ("scan --strategy ga", "gather"),
        ("scan libf", "libfoo.so"),
    ]:
        command = [shell, "-c", ASK[shell], shell, f"vectbin {typed}"]
        assert offered in subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.split()
