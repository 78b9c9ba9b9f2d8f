"""Tests of judging results that were computed elsewhere."""
