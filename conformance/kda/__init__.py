"""Cases of kda, the delta rule with a gate for each key channel."""
