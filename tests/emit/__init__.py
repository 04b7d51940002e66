"""Copies, trampolines and the file that holds them."""
