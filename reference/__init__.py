"""The maths: each op written once over an Arithmetic, and the number formats."""
