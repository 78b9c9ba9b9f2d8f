"""The pytest side of the suite: options, workers and the summary."""
