"""Metal kernels, launched through MLX."""
