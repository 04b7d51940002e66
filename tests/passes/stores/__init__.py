"""Which stores are hardened, and what their sweeps may touch."""
