"""Each operation on ranges keeps every member that the machine's operation can give."""

from hypothesis import given, settings
from hypothesis import strategies as st

from vectbin.analysis.domain import intervals
from vectbin.analysis.domain.intervals import Range
from vectbin.ir.semantics import BINARY, Operator, compute, signed

_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=250)
_WIDTHS = st.sampled_from((8, 16, 32, 64))


def _draw(data: st.DataObject, width: int) -> tuple[Range, int]:
    """A range and one of its members, often near a point where numbers wrap around."""
    number = st.builds(int.__add__, st.sampled_from((0, 1 << width - 1, 1 << width)), st.integers(-130, 130))
    number |= st.integers(0, (1 << width) - 1)
    if data.draw(st.booleans()):
        members = [value % (1 << width) for value in data.draw(st.lists(number, min_size=1, max_size=3))]
        return intervals.of(members, width), members[0]
    low, step, steps = data.draw(st.tuples(number, st.integers(1, 300), st.integers(0, 300)))
    member = low + step * data.draw(st.integers(0, steps))
    return intervals.make(low, low + step * steps, step, width), member % (1 << width)


@_SETTINGS
@given(st.data(), _WIDTHS, st.sampled_from(sorted(BINARY)))
def test_binary_operators(data: st.DataObject, width: int, op: Operator) -> None:
    (a, x), (b, y) = _draw(data, width), _draw(data, 8 if op in ("shl", "shr", "sar") else width)
    assert intervals.apply(op, a, b, width).holds(compute(op, width, x, y), width)


@_SETTINGS
@given(st.data(), _WIDTHS)
def test_views_and_conversions(data: st.DataObject, width: int) -> None:
    a, x = _draw(data, width)
    assert a.holds(x, width)
    assert x in intervals.unsigned(a, width).values()
    assert signed(x, width) in intervals.signed(a, width).values()
    assert intervals.truncate(a, width // 2).holds(x, width // 2)
    assert intervals.zero_extend(a, width, 2 * width).holds(x, 2 * width)
    assert intervals.sign_extend(a, width, 2 * width).holds(signed(x, width), 2 * width)


@_SETTINGS
@given(st.data(), _WIDTHS)
def test_join_and_meet(data: st.DataObject, width: int) -> None:
    (a, x), (b, y) = _draw(data, width), _draw(data, width)
    either = intervals.join(a, b, width)
    assert either.holds(x, width)
    assert either.holds(y, width)
    also_x = intervals.join(b, intervals.exactly(x, width), width)
    assert intervals.meet(a, also_x, width).holds(x, width)
    assert intervals.meet(also_x, a, width).holds(x, width)
