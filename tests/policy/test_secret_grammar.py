import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vectbin import InputError
from vectbin.policy.grammar import NamedArgument, parse_argument


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f:arg0", NamedArgument("f", 0)),
        ("f:arg7[:]", NamedArgument("f", 7, True, 0, None)),
        ("f:arg1[8:24]", NamedArgument("f", 1, True, 8, 24)),
        ("f:arg1[0x10:0XfF]", NamedArgument("f", 1, True, 16, 255)),
        ("f:arg1[010:]", NamedArgument("f", 1, True, 10, None)),
        (" f:arg1[ : 4 ] ", NamedArgument("f", 1, True, 0, 4)),
        ("0x1A40:arg2", NamedArgument(0x1A40, 2)),
        ("face:arg2", NamedArgument("face", 2)),
        ("ns::f@@V_1:arg0[:]", NamedArgument("ns::f@@V_1", 0, True)),
        ("ns::arg1:arg0", NamedArgument("ns::arg1", 0)),
        ("v::operator[]:arg1[0:1]", NamedArgument("v::operator[]", 1, True, 0, 1)),
    ],
)
def test_forms(text: str, expected: NamedArgument) -> None:
    assert parse_argument(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "expected F:argN") for text in ("", "f", "f:0", "f:arg", "f:arg-1", "f:arg0x", "f:arg\u0663")),
        *((f"f:arg0{text}", "not a range") for text in ("[]", "[4]", "[0:4", "[0:4:1]", "[0:4]x", "[0..4]")),
        *((f"f:arg0[{text}:]", "not an offset") for text in ("-1", "n", "1_0", "0x", "9" * 5000)),
        (":arg0", "function is missing"),
        ("0xfg:arg0", "not a hexadecimal address"),
        ("f:arg127", "numbered from 0"),
        ("f:arg0[4:4]", "empty"),
        ("f:arg0[:0]", "empty"),
        ("f:arg0[16:8]", "reversed"),
        ("f:arg0[0:0xffffffffffffffff]", "larger than the address space"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_forms(text: str, cause: str) -> None:
    with pytest.raises(InputError, match=cause):
        parse_argument(text)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["f", ":arg", ":", "[", "]", "0", "0x", "9", " ", "\n", "-"])).map("".join))
def test_any_text_is_parsed_or_refused(text: str) -> None:
    try:
        argument = parse_argument(text)
    except InputError:
        return
    assert argument.stop is None or argument.stop > argument.start >= 0
