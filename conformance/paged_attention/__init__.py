"""Cases and invariants of paged_attention."""
