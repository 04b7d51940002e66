"""Run an original and a hardened file, and compare their results and their traces."""
