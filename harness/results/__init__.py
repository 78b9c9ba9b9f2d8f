"""What a run found: one model, one definition of success, and the writers."""
