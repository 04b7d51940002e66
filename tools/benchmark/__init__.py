"""Times the corpus's ciphers under every strategy. The microbenchmark shares its bench and its plots' frame."""
