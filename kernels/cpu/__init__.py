"""Tiled NumPy kernels that need no framework."""
