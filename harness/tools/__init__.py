"""The commands. Each has `add_arguments` and `run`, and shows the engine's results in its own way."""
