"""C++ and Rust functions go by their readable names."""

import pytest

import vectbin
from tests.support import build
from vectbin.report.summary import summarize
from vectbin.support.demangle import readable

_LONG = "A" + "Very" * 20 + "LongName"
_SOURCE = f"""
static const unsigned char box[256] = {{1, 2, 3}};
namespace crypto {{
struct Aes {{ int encrypt(const unsigned char *) const; int mix(int), mix(long); }};
int Aes::encrypt(const unsigned char *key) const {{ return box[*key]; }}
int Aes::mix(int k) {{ return box[k & 255]; }}
int Aes::mix(long k) {{ return box[k & 255] + 1; }}
void {_LONG}(int, int);
int guarded(int k) {{ if (k) {_LONG}(0, 0); return 1; }}
}}
int first(int) asm("_ZN6bcrypt4hash17h0123456789abcdefE"), second(int) asm("_ZN6bcrypt4hash17hfedcba9876543210E");
int first(int k) {{ return box[k & 255] + 2; }}
int second(int k) {{ return box[k & 255] + 3; }}
int part(void) asm("_ZNK6crypto3Aes7encryptEPKh.part.0");
int part(void) {{ return 0; }}
int newer(int) asm("_RNvCs1234_7mycrate6verify.llvm.123");
int newer(int k) {{ return box[k & 255] + 4; }}
"""
_ENCRYPT = "crypto::Aes::encrypt(unsigned char const*) const"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return build.shared_library(tmp_path_factory.mktemp("names") / "liba.so", _SOURCE, language="c++", compiler="g++")


def scan(file, **keywords):
    return vectbin.scan(file, targets=["avx2"], **keywords)


@pytest.mark.parametrize("name", [_ENCRYPT, "crypto::Aes::encrypt", "_ZNK6crypto3Aes7encryptEPKh"])
def test_each_form_of_a_name_is_taken_and_the_readable_one_is_shown(file, name):
    report = scan(file, secrets=[f"{name}:arg1[:]"])
    assert [(site.function, site.secret) for site in report.sites] == [(_ENCRYPT, f"{_ENCRYPT}:arg1[0:1]")]
    assert report.entry_points == (_ENCRYPT,)


def test_every_name_in_a_report_names_that_function(file):
    functions = scan(file).functions
    assert {function.name.partition("@")[0] for function in functions} >= {"bcrypt::hash", "mycrate::verify"}
    for function in functions:
        assert scan(file, functions=[function.name]).functions == (function,)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("crypto::Aes::encript", "did you mean 'crypto::Aes::encrypt'"),
        ("crypto::Aes::mix", r"such as 'crypto::Aes::mix\(int\)' or 'crypto::Aes::mix\(long\)'"),
        ("bcrypt::hash", "2 functions are named 'bcrypt::hash'; give an address"),
    ],
)
def test_a_near_miss_gets_a_suggestion(file, name, message):
    with pytest.raises(vectbin.InputError, match=message):
        scan(file, functions=[name])


def test_a_long_name_does_not_cut_the_cause(file):
    report = scan(file, secrets=["crypto::guarded:arg0"])
    assert f"`crypto::{_LONG}(int, int)`" in report.sites[0].reason
    assert "the call of a function cannot be a decoy" in summarize(report)


def test_a_symbol_that_would_fill_all_memory_stays_as_it_is():
    doubled = "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    assert readable("_Z1f1aIiiES_IS0_S0_E") == "f(a<int, int>, a<a<int, int>, a<int, int>>)"
    assert readable(f"_Z1f1aIiiE{doubled}") == f"_Z1f1aIiiE{doubled}"
