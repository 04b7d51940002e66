"""What the instruction-level channels cost on libsodium."""
