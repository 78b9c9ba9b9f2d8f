"""Runs as plain data: storing, merging and comparing them, and setting them out for people and for CI."""
