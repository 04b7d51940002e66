"""Break a stub on purpose, to show that a checker notices."""

import pytest

from vectbin.emit import link
from vectbin.emit.assembler import macro_source


def break_macro(monkeypatch: pytest.MonkeyPatch, right: str, wrong: str) -> None:
    assert right in macro_source("scalar", "avx", "avx512", "avx2", "sse2")
    source = link.macro_source
    monkeypatch.setattr(link, "macro_source", lambda *names: source(*names).replace(right, wrong))
