"""A run that could not tell the original from a hardened file is no pass."""

import pytest

import vectbin
from tests.verification.subjects import cipher

EXTRA = """
void reset(unsigned char *key) { key[0] = key[1] = 3; }
void mix(unsigned char *key) { key[0] ^= 0x55; }
int puts(const char *);
int shown(const char *key) { return puts(key); }
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return cipher(tmp_path_factory.mktemp("original"), extra=EXTRA)


@pytest.fixture(scope="module")
def hardened(original, best_target):
    return vectbin.harden(original, functions=["two_lookups", "shown"], targets=best_target).output


def test_entry_point_without_sites_does_not_cover_for_another(original):
    assert "none of them leak" in vectbin.verify(original, original, functions=["mix", "in_one_mode"]).untested


def test_set_up_call_that_overwrites_the_secret(original, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('version = 1\n[[verify.calls]]\nfunction = "two_lookups"\nsetup = ["reset(arg0)"]\n')
    assert "none of them leak" in vectbin.verify(original, original, functions=["two_lookups"], policy=policy).untested


def test_wrong_secret(original, hardened):
    assert "none of them leak" in vectbin.verify(original, hardened, secrets=["two_lookups:arg5"]).untested


def test_pass_counts_the_remaining_sites(original, hardened):
    report = vectbin.verify(original, hardened, functions=["two_lookups"])
    assert report.exit_status == 0
    assert "still has 1 remaining site" in " ".join(report.notes)


def test_hardened_file_against_itself_is_refused(hardened):
    with pytest.raises(vectbin.InputError, match="the same hardened file"):
        vectbin.verify(hardened, hardened)


def test_stale_address_names_its_line(original, hardened, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('version = 1\nwaive = ["0x1: reviewed"]\n')
    with pytest.raises(vectbin.InputError, match=r"policy.toml:2: .*no site is at 0x1"):
        vectbin.verify(original, hardened, functions=["two_lookups"], policy=policy)
