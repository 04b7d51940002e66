"""Repeats the microbenchmarks of VeCT's Figures 15 and 16 on binaries."""
