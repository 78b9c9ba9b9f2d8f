"""Questions about a kernel beyond pass or fail: its precision, its range, and its likeness to another."""
