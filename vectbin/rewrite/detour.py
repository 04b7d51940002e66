"""Code that is laid out in place of a region of blocks."""


class Detour:
    pass
