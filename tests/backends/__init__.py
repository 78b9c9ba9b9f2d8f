"""Tests of the shipped backends: their compilers, emulators and devices."""
