"""`vectbin verify`: a dynamic checker of the hardening.

It takes an original, a hardened file and the policy, runs both on this CPU, and gives a `VerifyReport` with a check for
each entry point, or for the user's command, on each target. A check holds if both files give the same results and the
hardened one shows the observer the same trace under every secret. The analysis only helps to choose inputs, and the
file's record only to name sites: no verdict rests on the reasoning that is being checked. Checks that could not have
seen the original leak are no pass. `session` drives `checks/`, which imports `inputs/`, which imports `tracer/`.
"""
