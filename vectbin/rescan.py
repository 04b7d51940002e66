from vectbin.record.audit import audit as rescan

__all__ = ["rescan"]
