"""Each mistake in a policy names its line."""

import hashlib

import pytest

import vectbin
from tests.policy.conftest import TABLE
from tests.support.build import shared_library
from vectbin.elf.read import load
from vectbin.policy.file import parse_policy
from vectbin.policy.resolve import resolve
from vectbin.policy.write import from_toml, to_toml


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    source = """unsigned char key[8], *heap; const int fixed = 1;
    int f(unsigned char *k) { return table[k[0]] + table[k[1]]; } int unused(void) { return 1; }"""
    return shared_library(tmp_path_factory.mktemp("errors") / "liba.so", TABLE + source)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('waiver = ["0x10: x"]', "unknown key 'waiver'; did you mean 'waive'"),
        ('build_id = "00ff"', "another build; liba.so is [0-9a-f]{40}"),
        ('build_id = "xyz"', "expected the hexadecimal digits"),
        ("build_id = 1234", "must be a string"),
        ('whole_file = "yes"', "true or false"),
        ('main = "f"', "add 'whole_file = true'"),
        ('inputs = ["keyboard"]', "expected stdin, files"),
        ('tables = ["0x1001:16"]', "no load there has a secret address"),
        ('loops = ["0x1001:16"]', "no secret branch"),
        ('waive = ["0x1001: x"]', "no site is at 0x1001"),
        ('waive = ["0x1001?: x"]', "no instruction that was analysed"),
        ('waive = ["0x1001"]', "why it may stay"),
        ('functions = ["0x10"]', "outside the file's code"),
        ('public = ["global:kee"]', "no variable named 'kee'"),
        ('public = ["global:key[0:9]"]', "only 8 bytes"),
        ('public = ["global:fixed"]', "read-only"),
        ('public = ["global:0x4000"]', "size is not known"),
        ('public = ["global:0x990000[0:4]"]', "outside the file's data"),
        ('public = ["f:arg0[0:8]->[0:4]"]', "not a pointer field"),
        ('public = ["f:arg0[0]->[0]->[0]->[:]"]', "at most 2 pointer fields"),
        ('owned = ["f:arg0[:]"]', "say where the bytes end"),
        ('owned = ["f:arg0[0:END]"]', "'END' is not an offset"),
        ('owned = ["unused:arg0[0:4]"]', "no entry point leads to that function"),
        ('declassify = ["f:arg0"]', "expected F:return"),
        ('ranges = ["f:arg1:0..4"]', "TYPE is u8"),
        ('ranges = ["f:arg1:u8:0..256"]', "at most 255"),
        ('ranges = ["f:arg0[0:4]:u32:0..4"]', "only a value that is passed"),
        ('ranges = ["f:arg1:u8:0..4", "f:arg1:u8:0..5"]', "two different ranges"),
        ("verify = 1", "must be a table"),
    ],
)
def test_a_mistake_names_its_line(file, policy, line, message):
    with pytest.raises(vectbin.InputError, match=rf"p\.toml:3: .*({message})"):
        vectbin.scan(file, policy=policy(line, secret=["f:arg0[:]"]))


def test_a_pin_holds_for_its_own_build(file, policy):
    for pin in (load(file).build_id.hex().upper(), "sha256:" + hashlib.sha256(file.read_bytes()).hexdigest()):
        assert len(vectbin.scan(file, policy=policy(build_id=pin, functions=["f"])).sites) == 2


def test_every_key_is_written_and_read_back(file):
    text = """version = 1
    whole_file = true
    main = "unused"
    functions = ["f"]
    secret = ["f:arg0[8]->[:]->[4:]", "f:arg7", "global:key", "global:heap[0]->[0:4]", "__cxa_finalize:arg0[:]"]
    public = ["f:arg0[0:4]", "global:key[2:4]"]
    inputs = ["stdin", "files", "7"]
    declassify = ["f:return", "f:arg1[:]"]
    owned = ["f:arg1[0:4]", "global:key", "f:arg1[0:4*arg2]"]
    ranges = ["f:arg2:u16:1..0x20"]
    tables = ["0x10:4"]
    loops = ["0x20:4", "0x30:learn"]
    waive = ["0x40?: \\"caf\u00e9\\"\\n\\u001b"]
    """
    policy = resolve(parse_policy(text, "p"), load(file))
    assert [key for key, value in vars(policy).items() if not value] == ["learned"]  # not with whole_file
    assert from_toml(to_toml(policy), "p") == policy


@pytest.mark.parametrize(
    ("secret", "public", "is_legal"),
    [
        ("f:arg0[:]", "f:arg0[:]", False),
        ("f:arg0", "f:arg0", False),
        ("f:arg0[4:8]", "f:arg0[0:16]", False),
        ("f:arg0[4:8]", "f:arg0[6:]", False),
        ("f:arg0[8]->[:]", "f:arg0[:]->[0:4]", False),
        ("global:key[2:4]", "global:key", False),
        ("global:heap[0]->[:]", "global:heap[0]->[:]", False),
        ("f:arg0[:]", "f:arg0[0:1]", True),
        ("f:arg0[:]", "f:arg0", True),
        ("f:arg0[0:4]", "f:arg0[4:8]", True),
        ("f:arg0[:]->[:]", "f:arg0[8]->[:]", True),
        ("global:key", "global:key[7:8]", True),
    ],
)
def test_a_public_place_can_only_be_a_part_of_a_secret_one(file, policy, secret, public, is_legal):
    path = policy(secret=[secret], public=[public])
    if is_legal:
        assert vectbin.scan(file, policy=path).entry_points
    else:
        with pytest.raises(vectbin.InputError, match=r"p\.toml:3: .*also secret \(.*p\.toml:2"):
            vectbin.scan(file, policy=path)
