"""The imports that return fresh memory."""

from vectbin.ir.registers import RDI, RSI

ALLOCATED_SIZES = {
    "malloc": (RDI,),
    "calloc": (RDI, RSI),
    "aligned_alloc": (RSI,),
    "_Znwm": (RDI,),
    "_Znam": (RDI,),
}
"""For each, the argument registers whose product is the size."""
