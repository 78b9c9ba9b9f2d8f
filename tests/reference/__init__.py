"""The references, against implementations and figures that are not ours, and against mpmath."""
