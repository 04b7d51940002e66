"""What the HTML pages share. Each needs no other file.

Text from the input reaches a page escaped, or as JSON that the script shows through `textContent`. The content
security policy admits only the page's own script and style, so a slip in either could still load and run nothing.
"""

import base64
import hashlib
from collections.abc import Iterable
from html import escape
from importlib.resources import files

from vectbin.support.text import printable


def page(title: str, body: Iterable[str], data: str | None = None) -> str:
    """`data` is JSON for `page.js`, which is left out without it."""
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; base-uri 'none'"
    data = data and data.replace("<", "\\u003c")
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{text(title)}</title><style>{style}</style></head><body><h1>{text(title)}</h1>",
        *body,
        *[f'<script type="application/json" id="data">{data}</script><script>{script}</script>'] * bool(data),
        "</body></html>\n",
    ]
    return "\n".join(parts)


def text(value: object) -> str:
    return escape(printable(str(value)))


def lines(items: Iterable[str]) -> str:
    """One block of text: a whole library has 100,000 assumptions, and an element for each is slow to load."""
    return "<pre>" + "\n".join(map(text, items)) + "</pre>"


def folded(summary: str, body: str, is_open: bool = False) -> str:
    """`body` is markup."""
    return f"<details{' open' * is_open}><summary>{text(summary)}</summary>{body}</details>"


def facts(rows: Iterable[tuple[str, str]]) -> str:
    return (
        "<dl>" + "".join(f"<dt>{text(name)}</dt><dd><code>{text(value)}</code></dd>" for name, value in rows) + "</dl>"
    )


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
