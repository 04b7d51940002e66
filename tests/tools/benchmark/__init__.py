"""What the benchmarks do with their figures, and their own checks. No test depends on how long anything takes."""
