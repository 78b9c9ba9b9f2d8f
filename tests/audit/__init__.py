"""Tests of `goldref.audit`."""
