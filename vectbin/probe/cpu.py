from vectbin.cpu import supports

__all__ = ["supports"]
