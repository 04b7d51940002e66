"""The HTML report in a real browser."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import vectbin
from tests.report.test_report_forms import HOSTILE, REPORT, crowded
from tests.support.browser import NoBrowserError, open_tab
from vectbin.report.listings import Listings
from vectbin.report.page import to_html
from vectbin.results.model import Export, Request, SourceLine

MARKUP = "</script><!--<script>window.hit=1</script></title></pre><img src=x onerror='window.hit=1'>&amp;\"" + HOSTILE
ERRORS = ("Runtime.exceptionThrown", "Log.entryAdded")


@pytest.fixture(scope="module")
def tab():
    try:
        with open_tab() as opened:
            yield opened
    except NoBrowserError as error:
        pytest.skip(f"Chromium does not start here: {error}")


def column(tab, table, number):
    return tab.evaluate(f"[...document.querySelectorAll('#{table} td:nth-child({number})')].map(c => c.textContent)")


def click(tab, selector):
    tab.evaluate(f"document.querySelector('{selector}').click()")


def test_a_site_shows_its_path_and_its_code(tab, library):
    report = vectbin.harden(library, functions=["look_up", "store_at"], targets=["avx512"], report="r.html")
    tab.show(Path("r.html").read_text())
    assert column(tab, "functions", 1) == ["look_up", "store_at"]
    assert column(tab, "sites", 4) == ["remaining", "hardened", "hardened"]
    assert column(tab, "roots", 1)[0] == report.remaining[0].cause
    assert "1 leaking" in tab.evaluate("document.body.innerText")
    click(tab, "#roots tbody tr:nth-child(2)")
    assert set(column(tab, "sites", 1)) == {"look_up"}
    path, before, after = tab.evaluate("[...document.querySelectorAll('#site pre')].map(p => p.textContent)")
    site = report.hardened[0]
    assert all(step.instruction in path for step in site.path)
    assert f"{site.path[0].instruction}\n" in before and site.instruction in before
    assert "zmm" in after and site.instruction not in after
    click(tab, "#causes tbody tr")
    assert column(tab, "sites", 1) == ["store_at"]
    assert report.remaining[0].reason in tab.evaluate("document.getElementById('site').textContent")
    assert not tab.seen(*ERRORS)


def test_thousands_of_sites_whose_names_are_markup(tab, built_library):
    report = crowded(REPORT, MARKUP)
    marked = {"source": SourceLine(MARKUP, 1), "instruction": MARKUP, "secret": MARKUP, "policy_lines": (MARKUP,)}
    sites = tuple(replace(site, address=number * 7 % 5000, **marked) for number, site in enumerate(report.sites))
    texts = {
        "warnings": (MARKUP,),
        "exports": (Export(MARKUP, "leaking", "key material"),),
        "entry_points": (MARKUP,),
        "policy": Request((MARKUP,), (MARKUP,), (MARKUP,), MARKUP, text=MARKUP),
    }
    tab.show(to_html(replace(report, sites=sites, **texts), Listings(built_library.read_bytes())))

    assert all(name.startswith(MARKUP[:60]) for name in column(tab, "sites", 1))
    assert tab.evaluate("[window.hit ?? 0, document.images.length, document.scripts.length]") == [0, 0, 2]
    assert len(tab.seen("Network.requestWillBeSent")) == 1 and not tab.seen(*ERRORS)
    assert not re.search("[\x1b\u202e]", tab.evaluate("document.body.innerText"))

    click(tab, "#sites th:nth-child(2) button")
    assert column(tab, "sites", 2) == [hex(address) for address in range(30)]
    click(tab, "#sites th:nth-child(2) button")
    click(tab, "#sites .pager button:nth-child(2)")
    assert column(tab, "sites", 2)[0] == hex(4999 - 30)
    tab.evaluate("const box = document.querySelector('input'); box.value = 'IMG 0x1387'; box.oninput()")
    assert column(tab, "sites", 2) == ["0x1387"]
    tab.evaluate("box.value = 'no such name'; box.oninput()")
    assert tab.evaluate("document.getElementById('site').textContent") == ""
