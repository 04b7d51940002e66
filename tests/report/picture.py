"""Draw the top of a page as Chromium lays it out: `python -m tests.report.picture PAGE.html > docs/report.svg`."""

import sys
from html import escape
from pathlib import Path

from tests.support.browser import open_tab

WIDTH = 860
SHAPES = """(() => {
  const end = [...document.querySelectorAll("h2")][2].getBoundingClientRect().top, boxes = [], runs = [];
  for (const block of document.querySelectorAll("pre")) {
    const { x, y, width, height } = block.getBoundingClientRect();
    if (block.checkVisibility() && y < end) boxes.push([x, y, width, height, getComputedStyle(block).backgroundColor]);
  }
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = document.createRange();
  for (let node; (node = walker.nextNode()); ) {
    if (!node.parentElement.checkVisibility()) continue;
    const style = getComputedStyle(node.parentElement);
    let run;
    for (let at = 0; at < node.length; at++) {
      range.setStart(node, at), range.setEnd(node, at + 1);
      const { x, right, bottom, width } = range.getBoundingClientRect();
      if (!width || bottom > end || (!node.data[at].trim() && run?.bottom !== bottom)) continue;
      if (run?.bottom !== bottom) runs.push((run = { x, bottom, text: "", color: style.color,
        size: parseFloat(style.fontSize), weight: style.fontWeight, mono: style.fontFamily.includes("mono") }));
      run.text += node.data[at];
      if (node.data[at].trim()) run.right = right;
    }
  }
  return [end, boxes, runs];
})()"""


def drawn(height, boxes, runs):
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:.0f}" width="{WIDTH}">'
    yield f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1:.0f}" rx="6" fill="#fff" stroke="#d9dce1"/>'
    for x, y, across, down, color in boxes:
        yield f'<rect x="{x:.0f}" y="{y:.0f}" width="{across:.0f}" height="{down:.0f}" fill="{color}"/>'
    for run in runs:
        place = (
            f'x="{run["x"]:.0f}" y="{run["bottom"] - run["size"] / 4:.0f}" textLength="{run["right"] - run["x"]:.0f}"'
        )
        family = "DejaVu Sans Mono, Menlo, monospace" if run["mono"] else "DejaVu Sans, Verdana, sans-serif"
        font = f'font-family="{family}" font-size="{run["size"]:g}" font-weight="{run["weight"]}"'
        yield f'<text {place} {font} fill="{run["color"]}">{escape(run["text"].strip())}</text>'
    yield "</svg>"


if __name__ == "__main__":
    with open_tab() as tab:
        tab.call("Emulation.setDeviceMetricsOverride", width=WIDTH, height=4000, deviceScaleFactor=1, mobile=False)
        tab.show(Path(sys.argv[1]).read_text())
        print("\n".join(drawn(*tab.evaluate(SHAPES))))
