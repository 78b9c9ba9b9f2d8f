"""Cases and invariants of delta_rule."""
