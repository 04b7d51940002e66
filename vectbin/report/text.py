from vectbin.text import clip, count, printable, quote, width

__all__ = ["clip", "count", "printable", "quote", "width"]
