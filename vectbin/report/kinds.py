"""Each kind of site in words: what it is, and what it gives away."""

from vectbin.results.model import Kind

KINDS: dict[Kind, tuple[str, str]] = {
    "load": ("Load at a secret address", "The cache shows which bytes were read."),
    "store": ("Store at a secret address", "The cache shows which bytes were written."),
    "branch": ("Branch on a secret", "Time and the instruction cache show which way it went."),
    "division": ("Division of a secret", "Its time depends on the operands."),
    "call": ("Secret handed to code that was not analysed", "That code may leak it."),
    "unanalysed": ("Code that was not analysed", "It may leak any secret within its reach."),
    "doit": ("Secret in an instruction that the DOIT list lacks", "Its time may depend on the operands."),
    "silent-store": ("Store of a secret, or over one", "The CPU may skip it if memory already holds that value."),
    "comp-simp": ("Secret operand that may be trivial", "The CPU may take a short cut for 0, 1 or all ones."),
}
