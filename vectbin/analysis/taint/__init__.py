"""Decide which inputs are secret, and turn summaries into findings.

`findings.analyse` takes a summarizer, a policy and entry points. `inference` marks the secret inputs of each entry
point: those declared, and under inference all for which `evidence` finds no sign of a pointer, a length or a mode.
`propagate` spreads them through globals and down the calls. A finding is an instruction that shows a secret label, or
code that was not analysed.

Labels are only substituted here, and no function is run again for a different secret. What inference takes for public
is listed as an assumption. `classes` says which functions get the same object. From that, `handles` and `descriptors`
make the readers of a secret entry points, as `readers` does for globals, and `stored_functions` resolves an entry
point's function pointers. A secret that is left where it cannot be followed is a finding.
"""
