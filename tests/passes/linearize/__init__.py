"""Linearized branches against the originals."""
