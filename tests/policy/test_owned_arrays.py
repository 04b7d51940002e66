import pytest

from vectbin.errors import InputError
from vectbin.policy.model import OwnedArray
from vectbin.policy.write import from_toml, to_toml


def _read(place):
    return from_toml(f'version = 1\nowned = ["{place}"]', "policy.toml")


@pytest.mark.parametrize(
    ("place", "element"), [("0x10:arg1[0:arg2]", 1), ("0x10:arg1[:4*arg2]", 4), (" 0x10:arg1 [ 0 : 0x18 * arg2 ] ", 24)]
)
def test_an_array_is_read_and_written_back(place, element):
    policy = _read(place)
    assert (policy.owned_arrays, policy.owned) == ((OwnedArray(0x10, 1, element, 2),), ())
    assert from_toml(to_toml(policy), "policy.toml") == policy


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("0x10:arg1[0:arg1]", "must be two of arg0 to arg5"),
        ("0x10:arg1[0:arg6]", "must be two of arg0 to arg5"),
        ("0x10:arg1[0:0*arg2]", "from 1 byte to 1 MiB"),
        ("0x10:arg1[0:n*arg2]", "'n' is not the size of an element"),
        ("0x10:arg1[0:arg2*4]", "with nothing added"),
        ("0x10:arg1[8:arg2+8]", "with nothing added"),
        ("global:0x4000[0:arg2]", "with nothing added"),
    ],
)
def test_a_bad_array_is_refused(place, message):
    with pytest.raises(InputError, match=message):
        _read(place)
