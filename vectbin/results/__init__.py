"""What a run found and did, as plain frozen types that every stage may fill in and every format reads.

`model` has the `Report` that the Python API returns, `evidence` the `VerifyReport`, and `assumptions` the sentences
that a result may rest on. Every address of a site is one of the input file, and nothing leads back into the analysis.
"""
