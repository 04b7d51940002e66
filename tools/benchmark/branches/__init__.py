"""The cost of removing secret branches, against its targets."""
