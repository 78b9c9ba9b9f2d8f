"""Kernels in another process, so that one which crashes, hangs or ruins its device costs only that case."""
