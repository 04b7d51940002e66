from pathlib import Path

import pytest

from vectbin import InputError
from vectbin.policy.file import read_policy
from vectbin.policy.grammar import NamedArgument

CLEAN = """\
version = 1
functions = ["set_key", "0x1040"]
secret = [
    # caf\u00e9
    "encrypt:arg0[0:244]",
]
public = ["encrypt:arg0[240:244]"]
"""


def test_every_key_is_read(tmp_path: Path) -> None:
    path = tmp_path / "p.toml"
    path.write_text(CLEAN, encoding="utf-8")
    request = read_policy(path)
    assert [entry.value for entry in request.functions] == ["set_key", 0x1040]
    assert [entry.value for entry in request.secrets] == [NamedArgument("encrypt", 0, True, 0, 244)]
    assert [entry.value for entry in request.public] == [NamedArgument("encrypt", 0, True, 240, 244)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_encodings_read_alike(tmp_path: Path, encoding: str, mark: str, newline: str) -> None:
    path = tmp_path / "p.toml"
    path.write_text(CLEAN, encoding="utf-8")
    clean = read_policy(path)
    path.write_bytes((mark + CLEAN.replace("\n", newline)).encode(encoding))
    assert read_policy(path) == clean


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "version is missing"),
        (b"\nversion = 2\nlater = 1", "p.toml:2: unknown policy version 2"),
        (b'version = "1"', "p.toml:1: the version must be"),
        (b"version = true", "p.toml:1: the version must be"),
        (b"version = 1\nsecrets = []", "p.toml:2: unknown key 'secrets'; did you mean 'secret'"),
        (b"version = 1\n\n[other]", "p.toml:3: unknown key 'other'; the keys are"),
        (b'version = 1\nsecret = "f:arg0"', "p.toml:2: 'secret' must be a list of strings"),
        (b"version = 1\nfunctions = [0x1040]", "p.toml:2: 'functions' must be a list of strings"),
        (b"version = 1\n[[public]]", "p.toml:2: 'public' must be a list of strings"),
        (b'version = 1\nsecret = [\n"f:arg0",\n# "f"\n"f",\n]', "p.toml:5: secret 'f': expected"),
        (b"version = 1\nsecret = [f]", "not valid TOML.*line 2"),
        (b"version = 1\nsecret = " + b"[" * 5000, "not valid TOML"),
        (b"version = 1\n# \xe9\n", "p.toml:2: not UTF-8"),
        (b"\xef\xbb\xbfversion = 1\n\xe9", "p.toml:2: not UTF-8"),
        ("version = 1\n#".encode("utf-16")[:-1], "p.toml:2: not UTF-16"),
        (b"\x7fELF\x02", "an ELF file, not a policy"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_errors_name_the_line(tmp_path: Path, data: bytes, message: str) -> None:
    path = tmp_path / "p.toml"
    path.write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_policy(path)
