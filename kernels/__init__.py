"""The shipped kernels, one package a backend, and adapters for other libraries."""
