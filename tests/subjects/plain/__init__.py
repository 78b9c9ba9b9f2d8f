"""Correct NumPy kernels, cut into small methods so that a variation or a fault overrides only one step."""
