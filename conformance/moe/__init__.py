"""Cases and invariants of moe."""
