"""Kernels that answer in files: exports, and their replay."""
