"""Cases and invariants of sdpa."""
