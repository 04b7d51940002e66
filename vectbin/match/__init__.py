"""Find the same function or site in another build, by the structure of its code.

`fingerprints` takes a `Program` and describes a function or a site as one line of text: min-hash sketches of its
constants, callees and operations and, for a site, of its backward slice. No address or register enters it. `pairing`
takes two lists of such lines and gives the likeliest pairs, each with a score. Baselines store fingerprints, so a
change to the features needs a new version. A match is a guess for carrying policies and comparing runs; hardening never
rests on one.
"""
