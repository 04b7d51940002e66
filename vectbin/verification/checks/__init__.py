"""Compare the two files, and give a `Check`.

`calls` does so on generated inputs and `command` through the user's command. Each compares results first, then traces
(`leaks`), and then times if asked. A failure or a change from run to run of the original makes a check inconclusive,
and is never held against the hardened file. A branch that parts two traces hides no leak behind it (`rejoin`).
"""
