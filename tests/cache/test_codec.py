"""What is plain data comes back as it was, and nothing else is written or read."""

import pickle
from collections import defaultdict
from pathlib import Path

import msgspec
import pytest

from vectbin.analysis.domain import roots, values
from vectbin.analysis.domain.state import State
from vectbin.cache.codec import Unsupported, decode, digest, encode
from vectbin.codegen.reasons import Reason, Refusal
from vectbin.policy.facts import Fact, Learned
from vectbin.policy.model import Argument, Policy


def test_plain_data_comes_back():
    scalars = [None, True, 1.5, b"\0", "é\udc80", -(1 << 63), 1 << 12000, range(-1, 9, 2)]
    state = State({1: values.pointer(5, roots.FRAME.pointee(8)[0]), 2: values.constant(-1)})
    value = scalars, state, {frozenset({1, "a"}): {()}}, Policy(owned=(Argument(1, 2),))
    assert decode(encode(value)) == value


def test_identity_is_kept():
    shared = [1]
    first, second, root = decode(encode((shared, shared, roots.NUMBER)))
    assert first is second
    assert root is roots.NUMBER


def test_a_refusal_can_go_on_to_the_parent_process():
    refusal = Refusal(Reason.UNBOUNDED_LOOP, at=16)
    assert str(pickle.loads(pickle.dumps(decode(encode(refusal))))) == str(refusal)


def test_a_digest_tells_values_apart_and_nothing_else():
    distinct = [0, False, 0.0, "", b"", (), [], {}, set(), None, (0, (1,)), ((0,), 1), roots.NUMBER, (0, 0, ())]
    assert len(set(map(digest, distinct))) == len(distinct)
    shared, learned = [1], Learned((Fact("skip", 1),))
    assert digest((shared, shared, {0, 8})) == digest(([1], [1], {8, 0}))
    before = digest(learned)
    assert learned.skips(1, 2)
    assert digest(learned) == before


@pytest.mark.parametrize("value", [print, Path(), defaultdict(list), Policy])
def test_anything_else_is_refused(value):
    with pytest.raises(Unsupported):
        encode([value])


@pytest.mark.parametrize("name", [("subprocess", "Popen"), ("vectbin.cache.folder", "Path"), ("antigravity", "X")])
def test_no_foreign_class_is_made_or_imported(name):
    with pytest.raises(Unsupported):
        decode(msgspec.msgpack.encode([[name], [0]]))
