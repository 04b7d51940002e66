"""Tests of `vectbin probe`."""
