import pytest

from vectbin import InputError
from vectbin.policy.file import parse_policy

TEXT = """\
version = 1  # [not] = "a key"
secret = [ "f:arg0", # ]
  'f:arg0',
]
[verify]
a.b = 1
text = \"\"\"
x = [
\"\"\"
[verify."f g"]
arguments = [
  { size = 1 },
  { size = 2, more = [3,
     4] },
]
[[verify.call]]
name = "a"
[[verify.call]]
name = "b"
[verify.call.inner]
name = "c"
"""


@pytest.mark.parametrize(
    ("route", "line"),
    [
        ((), 5),
        (("a", "b"), 6),
        (("a",), 6),
        (("f g", "arguments", 1, "size"), 13),
        (("f g", "arguments", 1, "more", 1), 14),
        (("f g", "missing"), 10),
        (("call", 0, "name"), 17),
        (("call", 1), 18),
        (("call", 1, "inner", "name"), 21),
    ],
)
def test_anything_in_the_verify_table_has_its_line(route, line):
    assert str(parse_policy(TEXT, "p").verify.error("bad", *route)) == f"p:{line}: bad"


def test_equal_entries_keep_their_own_lines():
    assert [entry.origin[:3] for entry in parse_policy(TEXT, "p").secrets] == ["p:2", "p:3"]


def test_an_inner_table_checks_its_keys():
    with pytest.raises(InputError, match="p:13: unknown key 'more'"):
        parse_policy(TEXT, "p").verify.table("f g", "arguments", 1).check_keys(["size"])


@pytest.mark.parametrize(
    ("text", "cause"), [("version =\u00a01", "no-break space"), ("secret = [\u201cf\u201d]", "left double quotation")]
)
def test_a_pasted_character_is_named(text, cause):
    with pytest.raises(InputError, match=f"line 1.*found a {cause}"):
        parse_policy(text, "p")
