"""The engine: options, the planner, the runner, and the ways to reach a kernel."""
