"""A line added at the end of a policy belongs to its last table."""

import pytest

from vectbin import InputError
from vectbin.policy.file import read_policy


@pytest.mark.parametrize("heading", ["[verify]", "[[verify.calls]]"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('secret = ["f:arg1"]', "move it above"),
        ('ranges = ["f:arg1:u32:1..2"]', "move it above"),
        ("bogus = 1", "unknown key 'bogus'"),
    ],
)
def test_every_command_refuses_it(tmp_path, heading, line, message):
    (tmp_path / "p.toml").write_text(f"version = 1\n{heading}\n{line}\n")
    with pytest.raises(InputError, match=f"p.toml:3: .*{message}"):
        read_policy(tmp_path / "p.toml")
