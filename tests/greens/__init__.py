"""Runs that must not end green, and the means by which a failure is rightly excused."""
