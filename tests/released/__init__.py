"""What the first release wrote and promised, which must go on working."""
