"""`vectbin regress`: harden and verify the files of a manifest, and compare with a baseline.

It takes a TOML manifest and a JSON baseline, and gives a `RegressReport` with a list of test items for each file. Each
file has a `trial` of its own, whose trouble stops no other. A failure is a fact about this run, and nothing accepts it;
a change is a difference from the baseline, which `--update` accepts. Sites are matched by fingerprint and not by
address. vectbin writes nothing outside its scratch folder, but for empty folders, until every trial is over.
"""
