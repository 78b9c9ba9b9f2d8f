"""The suite: for each op its cases, its invariants and its test module."""
