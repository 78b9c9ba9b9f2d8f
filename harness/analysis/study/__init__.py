"""Is a cheaper precision safe for the chunked delta rule? `sweep.study` answers that."""
