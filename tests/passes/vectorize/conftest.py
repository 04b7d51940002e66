from tests.stubs.conftest import comparer

__all__ = ["comparer"]
