"""Cases and invariants of matmul."""
