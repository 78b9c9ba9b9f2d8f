"""Cases and invariants of polar_express."""
