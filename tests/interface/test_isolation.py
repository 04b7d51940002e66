"""A call in a fork."""

import os

from vectbin.isolation import in_fork


def test_a_result_larger_than_a_pipe_comes_back():
    assert in_fork(lambda: bytes(1 << 20)) == bytes(1 << 20)


def test_a_crash_or_an_error_gives_nothing_and_prints_nothing(capfd):
    assert [in_fork(os.abort), in_fork(lambda: 1 // 0)] == [None, None]
    assert capfd.readouterr().err == ""
