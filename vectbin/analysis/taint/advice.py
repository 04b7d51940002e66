"""What a user can do about a remaining site: a sentence, and the policy lines that it comes to."""

from dataclasses import dataclass

from vectbin.policy.write import quoted
from vectbin.support.text import quote


@dataclass(frozen=True)
class Advice:
    text: str
    lines: tuple[str, ...] = ()
    """Any one of them will do."""


def policy_line(key: str, *items: str) -> str:
    return f"{key} = [{', '.join(map(quoted, items))}]"


def use_function(purpose: str, function: str) -> Advice:
    return Advice(f"to {purpose}, use --function {quote(function)}", (policy_line("functions", function),))
