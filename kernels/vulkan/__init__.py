"""WGSL kernels, launched through wgpu."""
