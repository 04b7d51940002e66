from pathlib import Path

import pytest

from vectbin import InputError
from vectbin.elf.read import load
from vectbin.policy.file import read_policy
from vectbin.policy.model import Argument, Policy
from vectbin.policy.request import from_options
from vectbin.policy.resolve import resolve


def address(library: Path, name: str, *, exported: bool = True) -> int:
    return next(s.address for s in load(library).symbols if s.name == name and s.exported == exported)


def resolved(library: Path, *functions: str, toml: str = "") -> Policy:
    Path("p.toml").write_text(f"version = 1\n{toml}")
    return resolve(from_options(functions, ()) + read_policy(Path("p.toml")), load(library))


def test_options_and_file_add_up_without_repeats(library: Path) -> None:
    look_up, add_one = address(library, "look_up"), address(library, "add_one")
    toml = 'functions = ["look_up"]\nsecret = ["add_one:arg0"]\npublic = ["look_up:arg0[1:2]"]'
    assert resolved(library, hex(look_up), toml=toml) == Policy(
        (look_up,), (Argument(add_one, 0),), (Argument(look_up, 0, True, 1, 2),)
    )


def test_an_export_wins_over_a_local_namesake(library: Path) -> None:
    expected = (address(library, "shared_name"), address(library, "only_local", exported=False))
    assert resolved(library, "shared_name", "only_local").inferred == expected


def test_public_needs_an_entry_point(library: Path) -> None:
    toml = 'public = ["look_up:arg0[0:1]"]'
    assert resolved(library, toml=toml).whole_file
    with pytest.raises(InputError, match=r"p.toml:2: .*not an entry point"):
        resolved(library, "add_one", toml=toml)


def test_addresses_must_start_code(library: Path) -> None:
    with pytest.raises(InputError, match="inside the function 'look_up'"):
        resolved(library, hex(address(library, "look_up") + 1))
    with pytest.raises(InputError, match="outside the file's code"):
        resolved(library, hex(address(library, "exported_table")))
