"""What a run found and did, as plain frozen types that every stage may fill in and every format reads.

`model` has the `Report` that the Python API returns, and `assumptions` the sentences that a result may rest on. Every
address in them is one of the input file, and nothing in them leads back into the analysis.
"""
