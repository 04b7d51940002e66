"""`vectbin policy`: write a policy for a file, or carry one over to its next release.

`inferred` runs the analysis and writes down what it took for secret and for public, as a policy that gives the same
result. `carry` takes a policy, its build and a new build, finds each entry's counterpart through `match`, and edits the
text in place so that comments stay. Doubt is never hidden: an unsure entry gets a `REVIEW` comment, a secret that was
not found makes the policy unusable until it is mended, and an unsure waiver is dropped.
"""
