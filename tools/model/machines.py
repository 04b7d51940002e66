"""Approximate latencies and execution ports. They are estimates, not measurements by this project."""

from typing import NamedTuple


class Cost(NamedTuple):
    latency: int
    ports: tuple[str, ...]
    """For each micro-operation, the ports that can run it, one letter each."""


class Machine(NamedTuple):
    name: str
    width: int
    window: int
    """Instructions in flight."""
    vector_window: int
    """Vector instructions that may wait for their operands."""
    pumped: int
    """The cycles for which a 512-bit operation takes its port."""
    costs: dict[str, Cost]


def _costs(**classes: tuple[int, str]) -> dict[str, Cost]:
    return {name: Cost(latency, tuple(ports.split())) for name, (latency, ports) in classes.items()}


MACHINES = (
    Machine(
        "Zen 4",
        *(6, 320, 96, 2),
        _costs(
            scalar=(1, "abcd"),
            multiply=(3, "b"),
            load=(5, "lmn"),
            vector_load=(8, "lm"),
            store=(1, "st"),
            simple=(1, "0123"),
            shift=(1, "12"),
            shuffle=(2, "12"),
            cross=(4, "12"),
            permute=(6, "12"),
            mask=(4, "01"),
            enter=(5, "a"),
            insert=(6, "a 12"),
            leave=(5, "45"),
            extract=(7, "12 45"),
        ),
    ),
    Machine(
        "Zen 5",
        *(8, 448, 160, 1),
        _costs(
            scalar=(1, "abcdef"),
            multiply=(3, "bcd"),
            load=(5, "lmno"),
            vector_load=(8, "lm"),
            store=(1, "st"),
            simple=(2, "0123"),
            shift=(2, "12"),
            shuffle=(2, "12"),
            cross=(5, "12"),
            permute=(5, "1"),
            mask=(5, "03"),
            enter=(7, "a"),
            insert=(8, "a 12"),
            leave=(7, "45"),
            extract=(9, "12 45"),
        ),
    ),
    Machine(
        "Ice Lake",
        *(5, 352, 97, 1),
        _costs(
            scalar=(1, "0156"),
            multiply=(3, "1"),
            load=(5, "lm"),
            vector_load=(8, "lm"),
            store=(1, "st"),
            simple=(1, "05"),
            shift=(1, "0"),
            shuffle=(1, "5"),
            cross=(3, "5"),
            permute=(3, "5"),
            mask=(3, "5"),
            enter=(3, "5"),
            insert=(4, "5 5"),
            leave=(3, "0"),
            extract=(4, "0 5"),
        ),
    ),
)
