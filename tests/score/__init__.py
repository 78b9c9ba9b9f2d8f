"""How well goldref, and the usual rules beside it, tell the planted faults from the honest kernels."""
