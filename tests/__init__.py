"""Tests of goldref itself."""
