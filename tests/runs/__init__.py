"""Reports, runs that survive their kernels, and the plumbing of the pytest suite."""
