"""Divisions against the CPU's own."""
