"""A probe's result as one HTML page of heatmaps, with no script and no outside file."""

from collections.abc import Iterator
from html import escape

from vectbin.probe import welch
from vectbin.probe.model import OBSERVERS, TARGET_NAMES, Experiment, ProbeReport, TTest
from vectbin.probe.summary import SUBSTITUTE, UNITS

_STRONG = 500
_LEGEND = {
    "same": "no difference",
    "faint": f"|t| > {welch.THRESHOLD:.0f}, but under the floor",
    "unclear": "weak or fickle",
    "differs": f"differs: |t| > {welch.THRESHOLD:.0f}",
    "strong": f"differs: |t| > {_STRONG}",
}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; margin: 2em auto; padding: 0 1em;
       max-width: 96em }
h3 { border-top: 1px solid #ccc; padding-top: 1em }
.maps { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(29em, 100%), 1fr)); gap: 2em 1.5em }
figure { margin: 0; overflow-x: auto }
figcaption { min-height: 6em; margin-bottom: .5em }
table { border-collapse: collapse; font-size: 11px }
th { font-weight: normal; text-align: right; padding: 0 .4em; white-space: nowrap }
thead th { text-align: center; padding: 0 }
td { width: 25px; height: 22px; padding: 0; text-align: center; border: 1px solid #fff }
.outside { font-style: italic; color: #666 }
td.outside { color: #444; background-image: repeating-linear-gradient(45deg, #fffa 0 3px, #fff6 3px 6px) }
.key { display: inline-block; padding: .1em .6em; margin: .1em 0 }
.same { background-color: #b9e0c4 } .faint { background-color: #dde8a4 } .unclear { background-color: #c9cfe8 }
.differs { background-color: #f7b55e } .strong { background-color: #ee7366 }
.holds { color: #17692f } .violated { color: #b3261e } .inconclusive { color: #4a4f8c }
"""


def to_html(report: ProbeReport) -> str:
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>vectbin probe: {escape(report.cpu)}</title><style>{_STYLE}</style></head><body>",
        f"<h1>VeCT's rules on {escape(report.cpu)}</h1>",
        *_section(report),
    ]
    if report.substitute:
        parts += [f"<p><strong>{escape(SUBSTITUTE)}</strong></p>", *_section(report.substitute)]
    return "\n".join([*parts, "</body></html>\n"])


def _section(report: ProbeReport) -> Iterator[str]:
    yield f"<h2>{TARGET_NAMES[report.target]}</h2><ol>"
    for rule in report.rules:
        yield f"<li>{_verdict(rule.verdict)}: {escape(rule.statement)} ({escape(rule.reason)})</li>"
    yield "</ol>"
    if not report.experiments:
        return
    yield "<p>A cell is Welch's |t| for two operands; point at it for the difference in ticks."
    yield f"Hatched cells involve an operand that the rule forbids, and are not judged. {escape(UNITS)}</p><p>"
    yield from (f'<span class="key {grade}">{escape(words)}</span>' for grade, words in _LEGEND.items())
    yield "</p>"
    for rule in report.rules:
        yield f'<h3>Rule {rule.number}: {escape(rule.statement)}</h3><div class="maps">'
        for experiment in report.experiments:
            if experiment.rule == rule.number:
                yield from _heatmap(experiment)
        yield "</div>"


def _heatmap(experiment: Experiment) -> Iterator[str]:
    pairs = {frozenset((pair.first, pair.second)): pair for pair in experiment.comparisons}
    yield f"<figure><figcaption><strong>{escape(experiment.instruction)}, {OBSERVERS[experiment.observer]}</strong>"
    yield f"<br>{_verdict(experiment.verdict)}: {escape(experiment.reason)}"
    yield f"<br><small>Control: {escape(_detail(experiment.control))}."
    yield f"Null: |t| = {abs(experiment.null.t):.1f}. {experiment.trials:,} trials an operand.</small></figcaption>"
    numbers = "".join(f'<th scope="col">{number}</th>' for number in range(len(experiment.operands)))
    yield f"<table><thead><tr><th></th>{numbers}</tr></thead><tbody>"
    for number, row in enumerate(experiment.operands):
        style = "" if row in experiment.allowed else ' class="outside"'
        yield f'<tr><th scope="row"{style}>{escape(row)} <b>{number}</b></th>'
        for column in experiment.operands:
            judged = row in experiment.allowed and column in experiment.allowed
            yield "<td></td>" if row == column else _cell(pairs[frozenset((row, column))], judged)
        yield "</tr>"
    yield "</tbody></table></figure>"


def _cell(pair: TTest, judged: bool) -> str:
    t = abs(pair.t)
    style = "strong" if pair.grade == "differs" and t > _STRONG else pair.grade
    text = f"{t:.0f}" if t < 999.5 else f"{t / 1000:.0f}k"
    return f'<td class="{style}{"" if judged else " outside"}" title="{escape(_detail(pair))}">{text}</td>'


def _detail(pair: TTest) -> str:
    return f"{pair.second} against {pair.first}, {pair.ticks:+.1f} ticks, |t| = {abs(pair.t):.1f}"


def _verdict(verdict: str) -> str:
    return f'<strong class="{verdict}">{verdict}</strong>'
