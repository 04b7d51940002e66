"""What a user can do about a remaining site: a sentence, and the policy lines that it comes to."""

from dataclasses import dataclass

from vectbin.policy.write import quoted


@dataclass(frozen=True)
class Advice:
    text: str
    lines: tuple[str, ...] = ()
    """Any one of them will do. One that sets several keys has a line for each."""


def policy_line(key: str, *items: str) -> str:
    return f"{key} = [{', '.join(map(quoted, items))}]"


def use_function(purpose: str, function: str) -> Advice:
    """For a limit of a whole-file run. Naming the function alone would drop every other entry point."""
    line = policy_line("functions", function)
    return Advice(f"to {purpose}, add to the policy: {line} and whole_file = true", (f"{line}\nwhole_file = true",))
