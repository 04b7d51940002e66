import pytest

from vectbin.cache.results import NO_CACHE


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache is on, and lies here."""
    monkeypatch.delenv(NO_CACHE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "vectbin" / "runs"
