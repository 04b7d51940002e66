"""Shorthand for the policies of tests."""

import re


def owning(secrets):
    """Keywords for `harden` that make these places secret, and those among them that have an end owned too."""
    return {"secrets": list(secrets), "owned": [place for place in secrets if re.search(r":\w+\]$", place)]}
