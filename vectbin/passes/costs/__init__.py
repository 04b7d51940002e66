"""The cost model: the cycles that each form of a site takes, by which the default strategy chooses among them.

`figures` are measured, and `loads` and `stores` are formulas over them. A wrong figure costs time, and never a result.
"""
