"""Rewrites Debian's programs and libraries, and runs each on real work against the original."""
