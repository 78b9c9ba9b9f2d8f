"""Cases and invariants of gdn_layer."""
