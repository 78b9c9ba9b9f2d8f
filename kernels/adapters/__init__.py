"""Other libraries' kernels, behind goldref's signatures."""
