"""Snapshots computed in mpmath, and the code that reads and writes them."""
