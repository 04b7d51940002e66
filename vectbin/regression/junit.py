"""A run as JUnit XML: a suite for each file, and a case for each of its items."""

from collections import Counter
from collections.abc import Iterable
from xml.etree import ElementTree

from vectbin.regression.model import ItemOutcome, RegressReport, TestItem
from vectbin.support.text import printable

_TAGS: dict[ItemOutcome, str] = {"changed": "failure", "failed": "failure", "error": "error", "skipped": "skipped"}


def to_junit(report: RegressReport) -> bytes:
    totals = _counts(item for file in report.files for item in file.items)
    del totals["skipped"]  # the common schema has it on a suite only
    root = ElementTree.Element("testsuites", totals, name=printable(report.manifest))
    for file in report.files:
        suite = ElementTree.SubElement(root, "testsuite", _counts(file.items), name=file.name)
        suite.set("time", f"{file.seconds:.3f}")
        for item in file.items:
            case = ElementTree.SubElement(suite, "testcase", name=printable(item.name), classname=file.name)
            text = "\n".join(map(printable, (item.message, *item.details))).strip()
            if tag := _TAGS.get(item.outcome):
                child = ElementTree.SubElement(case, tag, message=printable(item.message))
                child.text = text
                if tag != "skipped":
                    child.set("type", item.outcome)
            elif text:
                ElementTree.SubElement(case, "system-out").text = text
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


def _counts(items: Iterable[TestItem]) -> dict[str, str]:
    tags = Counter(_TAGS.get(item.outcome) for item in items)
    numbers = {"tests": tags.total(), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    return {name: str(number) for name, number in numbers.items()}
