"""A model of out-of-order cores, for comparing code on a machine that cannot run it. It measures nothing."""
