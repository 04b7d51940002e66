"""Tuned work never waits for the kernel to map room for its frames."""

import resource
from concurrent.futures import ThreadPoolExecutor

from vectbin.support.tuning import tuned


def _page_faults(depth):
    """Of calls at every depth down to this one."""
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(100):
        _nothing()
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
    return max(faults, _page_faults(depth - 1)) if depth else faults


def _nothing(a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0, k=0, m=0):
    pass


def test_no_depth_makes_every_call_fault():
    with ThreadPoolExecutor(1) as thread:  # which has no chunk of frames yet
        assert thread.submit(tuned(_page_faults), 600).result() < 50
