from argparse import Namespace

from tools.benchmark.arrays import command


def test_each_form_is_hardened_checked_and_timed(harness):
    met = command.run(Namespace(programs=["permutation"], sizes=[1000]), harness)
    rows = [line.split("|")[1:-1] for line in harness.page_file.read_text().splitlines() if "| 1,000 |" in line]
    assert [row[1].strip() for row in rows] == ["its own", "the caller's, `--owned`"]
    assert all(float(row[-2]) > 0 and float(row[-1]) > 0 for row in rows)
    assert met == ("MISSED" not in harness.page_file.read_text())
