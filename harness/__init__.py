"""A golden-reference conformance suite for LLM kernels."""
